"""Each estimator against a slow, literal transcription of its equation."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from hca_rllib.credit import Categorical, Gaussian, MultiCategorical, make_estimator, policy_loss
from hca_rllib.credit.gae import generalized_advantage
from hca_rllib.credit.pairs import draw_rewards
from hca_rllib.errors import UserError

GAMMA = 0.9
FAMILIES = [Categorical(3), MultiCategorical([2, 3]), Gaussian(2)]


def steps_of(batch):
    return product(*map(range, batch.rewards.shape))


def scrambled(name, **settings):
    """Classifiers start at zero, which would make every comparison 0 = 0."""
    estimator = make_estimator(name, Categorical(3), 4, gamma=GAMMA, **settings).double()
    with torch.no_grad():
        for parameter in estimator.parameters():
            parameter.normal_(std=0.2)
    return estimator


@pytest.mark.parametrize(("seed", "lambda_", "n_step"), [(0, 0.8, None), (1, 1, 3), (2, 0.5, 50)])
def test_gae(random_batch, window, seed, lambda_, n_step):
    batch = random_batch(seed)
    expected = torch.zeros_like(batch.rewards)
    for row, s in steps_of(batch):
        for t in window(batch, row, s, n_step):
            after = 0 if batch.terminated[row, t] else batch.next_values[row, t]
            error = batch.rewards[row, t] + GAMMA * after - batch.values[row, t]
            expected[row, s] += (GAMMA * lambda_) ** (t - s) * error
    assert_close(generalized_advantage(batch, GAMMA, lambda_, n_step), expected)


@pytest.mark.parametrize(
    ("seed", "n_step", "lag"), [(0, None, False), (1, 3, True), (2, 1, False), (3, None, True)]
)
@torch.no_grad()
def test_state(random_batch, window, seed, n_step, lag):
    batch = random_batch(seed, rows=2, length=45)
    estimator = scrambled("state", n_step=n_step, hindsight_lag=lag)
    expected = torch.zeros_like(batch.policy)
    for row, s in steps_of(batch):
        x, logits = batch.features[row, s], batch.policy[row, s]
        pi, estimates = logits.softmax(0), estimator.reward_estimates(x)
        steps = window(batch, row, s, n_step)
        outcomes = [(t - s, batch.features[row, t], batch.rewards[row, t]) for t in steps[1:]]
        if not batch.terminated[row, last := steps[-1]]:
            outcomes.append(
                (len(steps), batch.next_features[row, last], batch.next_values[row, last])
            )
        expected[row, s] = pi * (estimates - pi @ estimates)
        for k, y, payoff in outcomes:
            pair = (part[None, None] for part in (logits, x, estimator.encode_outcome(y)))
            h = estimator.hindsight(*pair, torch.tensor([[[k]]])).flatten().softmax(0)
            expected[row, s] += GAMMA**k * payoff * (h - pi)
    assert_close(estimator.credit(batch).spread, expected)


@pytest.mark.parametrize("form", ["all_actions", "equation_6"])
@torch.no_grad()
def test_return(random_batch, window, form):
    batch, estimator = random_batch(0), scrambled("return", return_form=form)
    expected = torch.zeros_like(batch.policy)
    for row, s in steps_of(batch):
        z = sum(GAMMA ** (t - s) * batch.rewards[row, t] for t in window(batch, row, s))
        pi, a = batch.policy[row, s].softmax(0), batch.actions[row, s]
        h = estimator.hindsight(batch.policy[row, s], batch.features[row, s], z).softmax(0)
        if form == "all_actions":
            expected[row, s] = z * (h - pi)
        else:
            expected[row, s] = (1 - pi[a] / h[a]) * z * (torch.eye(3)[a] - pi)
    credit = estimator.credit(batch)
    assert_close(credit.gradient(estimator.actions, batch), expected)
    assert credit.value_targets is None


@pytest.mark.parametrize("name", ["state", "return"])
def test_no_knowledge_means_no_credit(random_batch, name):
    credit = make_estimator(name, Categorical(3), 4).double().credit(random_batch(0))
    assert credit.spread.abs().max() < 1e-12


@pytest.mark.parametrize("name", ["gae", "state", "return"])
def test_no_credit_crosses_a_reset(random_batch, name):
    """Episodes of 1, 3 and 7 steps: what a row's third episode pays stays in that episode."""
    batch, estimator = random_batch(0, length=21), scrambled(name)
    ends = torch.stack([batch.times % length == length - 1 for length in (1, 3, 7)])
    batch = replace(batch, terminated=ends, truncated=torch.zeros_like(ends))
    third = torch.stack([batch.times // length == 2 for length in (1, 3, 7)])
    changed = replace(batch, rewards=batch.rewards + 100 * third)
    differs = (estimator.explain(batch) - estimator.explain(changed)).abs().amax(2) > 1e-9
    assert not (differs & ~third).any()
    assert differs[2, 14]


def test_pairs_are_drawn_in_proportion_to_their_payoff(random_batch):
    one = random_batch(0, rows=1, length=6, ending=0)
    rewards = torch.tensor([5.0, 1, 0, -2, 0, 4]).double()
    parts = {key: value for key, value in vars(one).items() if value is not None}
    copies = {key: value.expand(4000, *value.shape[1:]) for key, value in parts.items()}
    times, totals = draw_rewards(
        replace(one, **copies | {"rewards": rewards.expand(4000, 6)}), 0.5, None
    )
    payoffs = torch.tensor([0, 1 / 2, 0, 2 / 8, 0, 4 / 32]).double()
    assert_close(totals[0, 0], payoffs.sum())
    shares = times[:, 0].bincount(minlength=6).double() / 4000
    assert_close(shares, payoffs / payoffs.sum(), atol=0.025, rtol=0)


def test_episode_steps(random_batch):
    batch = random_batch(0)
    for row in range(3):
        age = int(batch.first_steps[row])
        for time in range(40):
            assert batch.episode_steps[row, time] == age
            age = 0 if batch.ended[row, time] else age + 1


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_the_loss_has_the_credit_as_its_gradient(random_batch, family):
    batch = random_batch(0, family=family)
    policy = batch.policy.clone().requires_grad_()
    score = family.score(batch.policy, batch.actions)
    spread = family.expected_score(batch.policy, batch.policy + torch.randn_like(score))
    loss = policy_loss(
        family, policy, batch.policy, batch.actions, advantage=batch.values, spread=spread
    )
    (gradient,) = torch.autograd.grad(-loss * batch.rewards.numel(), policy)
    assert_close(gradient, batch.values[..., None] * score + spread)


@pytest.mark.parametrize(
    "credit", [{"advantage": torch.ones(3)}, {"spread": torch.tensor([[1.0, 0]] * 3)}]
)
def test_each_step_has_its_own_clip(credit):
    """The ratio is 1.8 at every step, and the clips stop it at 1.2, at 1.6 and not at all."""
    new, old = torch.tensor([[0.9, 0.1]] * 3).log(), torch.zeros(3, 2)
    actions, scales = torch.zeros(3, dtype=torch.int64), torch.tensor([1.0, 3, 5])
    loss = policy_loss(Categorical(2), new, old, actions, **credit, clip_scale=scales)
    assert loss == pytest.approx(-(1.2 + 1.6 + 1.8) / 3)


def test_credit_on_the_sampled_action_alone_is_ppo(random_batch):
    batch, family = random_batch(0), Categorical(3)
    arguments = (
        family,
        batch.policy + 0.5 * torch.randn_like(batch.policy),
        batch.policy,
        batch.actions,
    )
    spread = batch.values[..., None] * torch.eye(3)[batch.actions]
    assert_close(
        policy_loss(*arguments, spread=spread), policy_loss(*arguments, advantage=batch.values)
    )


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_closed_forms_match_sampling(family):
    torch.manual_seed(0)
    policy, hindsight = (0.4 * torch.randn(family.size).expand(200_000, -1) for _ in range(2))
    ours, theirs = (family.choose(p, family.noise(200_000)) for p in (policy, hindsight))
    close = {"atol": 0.03, "rtol": 0.03}
    assert_close(
        family.score(policy, ours).square().mean(0), family.score_variance(policy[0]), **close
    )
    assert_close(-family.log_prob(policy, ours).mean(), family.entropy(policy[0]), **close)
    assert_close(
        family.score(policy, theirs).mean(0),
        family.expected_score(policy[0], hindsight[0]),
        **close,
    )


@pytest.mark.parametrize(
    ("name", "family", "message"),
    [
        ("state", Gaussian(1), "need Discrete actions"),
        ("ppo", Categorical(2), "gated, gae, state, reward, return or module:Class"),
        ("nowhere:Credit", Categorical(2), "Cannot load the estimator"),
        ("json:JSONDecoder", Categorical(2), "must be a subclass"),
    ],
)
def test_refusals(name, family, message):
    with pytest.raises(UserError, match=message):
        make_estimator(name, family, 4)


def test_time_major_arrays_are_refused(random_batch):
    batch = random_batch(0)
    with pytest.raises(UserError, match=r"values has shape \(40, 3\)"):
        replace(batch, values=batch.values.T)


@torch.no_grad()
def test_reward_conditional_hindsight_sees_rewards_and_no_later_state(random_batch):
    batch, estimator = random_batch(0, rows=1), scrambled("reward")
    others = batch.features.clone()
    others[:, 1:] += 1
    credits = (
        estimator.credit(changed).spread[0, 0]
        for changed in (
            batch,
            replace(batch, features=others),
            replace(batch, rewards=-batch.rewards),
        )
    )
    same, other_states, other_rewards = credits
    assert_close(same, other_states)
    assert not torch.allclose(same, other_rewards)
