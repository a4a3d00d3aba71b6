"""What `gated` promises: PPO without evidence, the true gradient with it, and no units."""

from dataclasses import fields, replace
from datetime import timedelta
from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hca_envs import make_task
from hca_rllib.analysis.exact import Solution
from hca_rllib.credit import Categorical, Gaussian, MultiCategorical, make_estimator
from hca_rllib.credit.gated import outcomes
from hca_rllib.credit.gated.bet import Bet
from hca_rllib.credit.gated.choice import Choice, choose_outcomes
from hca_rllib.credit.gated.classifier import RIDGE, Basis, Fit, z_scores
from hca_rllib.credit.gated.hunch import Hunch
from hca_rllib.credit.gated.replay import Decisions, Replay, Waiting
from hca_rllib.credit.gated.scores import Scores
from hca_rllib.credit.gated.thresholds import Thresholds
from hca_rllib.learning.prepare import to_trajectories
from hca_rllib.optimization.all_reduce import sum_over_learners
from hca_rllib.sampling.loop import LocalTrainer
from hca_rllib.settings import EnvSettings, Settings


def batches(name, count, envs=32, seed=0, **knobs):
    """Whole episodes of a uniform policy, with a critic that knows nothing."""
    env = EnvSettings(env=f"hca/{name}-v0", env_config=knobs)
    trainer = LocalTrainer(env, Settings(credit="gae"), seed, envs)
    trainer.agent.actor.output.weight.data.zero_()
    length = knobs["length"] + 2 * (name == "DelayedEffect")
    for _ in range(count):
        yield to_trajectories(trainer.agent, trainer.sampler.sample(length)[0].to("cpu"))


def taught(history, **settings):
    """The estimator after all batches but the last, and the last."""
    *earlier, fresh = history
    torch.manual_seed(0)
    family = Categorical(fresh.policy.shape[-1])
    estimator = make_estimator("gated", family, fresh.features.shape[-1], **settings)
    for batch in earlier:
        estimator.learn(batch, estimator.credit(batch))
    return estimator, fresh


def blank_decisions(count, **given):
    shapes = {"inputs": [3], "score": [2], "outcomes": [outcomes.OUTCOME_COUNT]}
    zeros = {f.name: torch.zeros(count, *shapes.get(f.name, [])) for f in fields(Decisions)}
    return Decisions(**zeros | given)


def every_step(batch):
    return torch.ones_like(batch.ended).nonzero(as_tuple=True)


def part_of(batch, start, stop):
    steps = {k: v for k, v in vars(batch).items() if v is not None and v.ndim > 1}
    names = {field.name for field in fields(batch)} & steps.keys()
    parts = {name: steps[name][:, start:stop] for name in names}
    return replace(batch, **parts, first_steps=batch.episode_steps[:, start])


@pytest.mark.parametrize("seed", [0, 1])
def test_outcomes_agree_with_their_definition(random_batch, window, seed):
    batch = random_batch(seed, rows=2, length=100, ending=0.005)
    markers = torch.randint(5, batch.rewards.shape)
    mean = float(batch.rewards[~batch.ended & (batch.rewards != 0)].mean())
    expected = np.zeros((2, 100, outcomes.OUTCOME_COUNT))
    for row, s in product(range(2), range(100)):
        sums = expected[row, s]
        for t in window(batch, row, s):
            lag, reward, marker = t - s, float(batch.rewards[row, t]), int(markers[row, t])
            sums[outcomes.WHOLE] += 0.98**lag * reward
            if lag and batch.ended[row, t]:
                sums[outcomes.FINAL] += 0.98**lag * reward
            elif lag < 8:
                sums[lag] += 0.98**lag * reward
            elif reward:
                sums[outcomes.BY_LAG][(lag - 8) % 64] += 0.98**lag * reward
                size = int(np.clip(round(np.log2(abs(reward))), -4, 4))
                sums[outcomes.BY_SIZE][2 * (size + 4) + (reward > 0)] += 0.98**lag * reward
                sums[outcomes.BY_MARKER][marker - 1] += 0.98**lag * (reward - mean) * (marker > 0)
    paid = outcomes.LabelledRewards(batch, batch.rewards, markers, 0.98)
    found = paid.outcomes(*every_step(batch))
    assert_close(found, torch.tensor(expected).flatten(0, 1))
    chosen = (torch.rand(outcomes.OUTCOME_COUNT) < 0.5).double()
    assert_close(paid.shares(*every_step(batch), chosen).sum(1), found @ chosen)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_fragment_cuts_change_no_outcome(random_batch, seed):
    def settled(pieces):
        waiting, found = Waiting(), {}
        for start, stop in pieces:
            piece = part_of(batch, start, stop)
            rows, times = every_step(piece)
            new = blank_decisions(len(rows), priority=(1000 * rows + start + times).double())
            new = replace(new, outcomes=new.outcomes.double())
            paid = outcomes.LabelledRewards(piece, piece.rewards, 0 * piece.actions, 0.99)
            done = waiting.settle(new, rows, times, paid)
            found |= dict(zip(done.priority.tolist(), done.outcomes, strict=True))
        return found

    batch = random_batch(seed, length=120, ending=0.01)
    whole = settled([(0, 120)])
    assert len(whole) > 50
    assert_close(settled([(start, start + 15) for start in range(0, 120, 15)]), whole)


def test_the_replay_keeps_the_highest_priorities_and_lets_old_ones_fade():
    replay = Replay(3, 2)
    room = replay.capacity
    replay.add(blank_decisions(room, priority=torch.linspace(0, 2, room)))
    replay.add(blank_decisions(room, priority=torch.zeros(room), weight=torch.ones(room)))
    assert replay.decisions.weight.sum() == room // 2
    assert replay.decisions.priority.min() == 0


def test_held_out_predictions_are_those_of_a_fit_without_the_decision():
    torch.manual_seed(0)
    noise = {name: torch.randn(40, size) for name, size in (("inputs", 3), ("score", 2))}
    results = torch.randn(40, outcomes.OUTCOME_COUNT)
    ones = torch.ones(40)
    decisions = blank_decisions(40, weight=ones, variance=ones / 4, outcomes=results, **noise)
    fit = Fit(Basis(3), decisions)
    gram = fit.features.T @ fit.features / 4 + RIDGE * torch.eye(fit.features.shape[1])
    for left_out in (0, 17):
        labels = decisions.score * fit.surprises[:, 5, None]
        labels[left_out] = 0
        effect = fit.features[left_out] @ torch.linalg.solve(gram, fit.features.T @ labels)
        expected = effect @ decisions.score[left_out]
        assert_close(fit.held_out()[left_out, 5], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", [Categorical(3), MultiCategorical([2, 4]), Gaussian(2)])
def test_an_effects_gradient_is_the_mean_over_sampled_actions(family):
    torch.manual_seed(0)
    policy, effect = torch.randn(2, family.size) / 2
    many = policy.expand(200_000, -1)
    actions = family.choose(many, family.noise(200_000))
    sampled = Scores(family, many).advantage(effect, actions) @ family.score(many, actions)
    assert_close(Scores(family, policy).gradient(effect), sampled / 200_000, atol=0.02, rtol=0.05)


def test_a_push_aims_at_the_given_odds():
    push = Scores(Categorical(2), torch.zeros(2)).toward(torch.tensor([1.0, -1]) * np.log(3))
    assert_close(push, torch.tensor([0.25, -0.25]))


@pytest.mark.parametrize("effect", [0, 0.2])
def test_the_hunch_is_the_z_score_of_the_effect_on_the_return(effect):
    """In one state that is the difference of two means over its standard error."""
    torch.manual_seed(0)
    count = 1000
    signs = torch.tensor([1.0, -1]).repeat(count // 2)
    returns = 7 * (torch.randn(count) + effect * signs / 2)
    decisions = blank_decisions(
        count,
        weight=torch.ones(count),
        variance=torch.full([count], 0.25),
        score=torch.stack([signs, -signs], 1) / 2,
    )
    decisions.outcomes[:, outcomes.WHOLE.start] = returns
    basis, hunch = Basis(3), Hunch(2)
    hunch.update(Fit(basis, decisions))
    z = (returns * signs).mean() / returns.std() * count**0.5
    assert_close(hunch(basis(torch.zeros(3))), torch.stack([z, -z]), atol=0.01, rtol=0.01)


def test_the_return_overrules_gae_in_a_state_where_gae_shows_nothing():
    """In the first state a cost cancels the discounted gain, so only the return shows the gain."""
    torch.manual_seed(0)
    inputs, state, acted = 5 * torch.eye(3)[:2], torch.arange(4000) % 2, torch.randint(2, [4000])
    ones, seen = torch.ones(4000), torch.zeros(4000, outcomes.OUTCOME_COUNT)
    seen[:, outcomes.GAE.start] = -acted * state + torch.randn(4000)
    seen[:, outcomes.WHOLE.start] = seen[:, outcomes.GAE.start] + 0.5 * acted * (1 - state)
    given = {"inputs": inputs[state], "score": torch.eye(2)[acted] - 0.5, "outcomes": seen}
    basis, bet = Basis(3), Bet(2, Thresholds())
    fit = Fit(basis, blank_decisions(4000, weight=ones, variance=ones / 4, **given))
    chosen = outcomes.columns(outcomes.GAE)
    bet.place(fit, fit.held_out(), Choice(chosen, chosen.float()), chosen.float())
    said = bet(basis(inputs), torch.ones(2), torch.tensor([True, True]))
    assert said.openness.tolist() == [1, 1]
    assert said.rest[:, 1].tolist() == pytest.approx([0.5, 0], abs=0.03)


@pytest.mark.parametrize("loss_chance", [0, 0.2])
def test_a_cost_by_its_lag_and_a_loss_by_its_size_each_count_once(loss_chance):
    """Acting costs 1, which shows in two splits. In the second state it averts a loss of 10."""
    torch.manual_seed(0)
    count, lag, size = 8000, outcomes.BY_LAG.start, outcomes.BY_SIZE.start
    inputs, state, acted = 5 * torch.eye(3)[:2], torch.arange(count) % 2, torch.randint(2, [count])
    ones, seen = torch.ones(count), torch.zeros(count, outcomes.OUTCOME_COUNT)
    seen[:, lag] = -acted
    seen[:, size] = -acted + torch.randn(count)
    seen[:, size + 1] = -10 * (torch.rand(count) < loss_chance) * state * (1 - acted)
    seen[:, outcomes.WHOLE.start] = seen[:, size] + seen[:, size + 1] + 30 * torch.randn(count)
    given = {"inputs": inputs[state], "score": torch.eye(2)[acted] - 0.5, "outcomes": seen}
    basis = Basis(3)
    fit = Fit(basis, blank_decisions(count, weight=ones, variance=ones / 4, **given))
    held_out = fit.held_out()
    mix, _ = choose_outcomes(fit, held_out, z_scores(held_out, fit.surprises), Thresholds())
    effect = basis(inputs).features @ fit.coefficients(mix)
    assert effect[:, 1].tolist() == pytest.approx([-1, 10 * loss_chance - 1], abs=0.25)


def test_steps_with_an_open_gate_stay_longer_in_the_replay():
    history = list(batches("DelayedEffect", 8, length=30, noise=2, cued=True))
    with_it, without = (
        taught(history, credit_config={"retention": size})[0].replay.decisions for size in (3, 0)
    )
    extra, is_decision = with_it.priority - without.priority, with_it.inputs[:, -1] > 0
    first, *_, last = extra[is_decision]
    assert first == 0 and 2 < last <= 3.001  # the gate opens in between
    assert extra[~is_decision].median() < 0.3


@pytest.mark.parametrize("steps", [100, 50])
def test_past_the_replays_memory_a_rare_step_is_credited_with_its_return(steps):
    """Only if the batch holds the episode's end, which comes after 100 steps."""
    history = batches("DelayedEffect", 2, length=98, noise=50)
    estimator, batch = taught(replace(batch, rewards=batch.rewards.roll(1, 0)) for batch in history)
    estimator.replay.added.fill_(10**6)
    credit = estimator.credit(part_of(batch, 0, steps))
    expected = batch.rewards.sum(1) if steps == 100 else credit.plain.advantage[:, 0]
    assert torch.stack([credit.advantage[:, 0], expected]).corrcoef()[0, 1] > 0.9999


def credit_with_or_without_rare_steps(rank, folder):
    estimator, batch = taught(batches("DelayedEffect", 2, length=98, noise=50))
    estimator.replay.added.fill_(10**6)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meet", timedelta(seconds=60), world_size=2, rank=rank
    )
    credit = estimator.credit(part_of(batch, 30, 60) if rank else batch)
    assert credit.advantage.equal(credit.plain.advantage) == (rank == 1)
    assert sum_over_learners(torch.tensor(rank + 1.0)) == 3


def test_learners_stay_in_step_when_only_one_has_rare_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(credit_with_or_without_rare_steps, (tmp_path,), nprocs=2)


def test_illegal_actions_are_not_explored():
    push = Scores(Categorical(3), torch.tensor([0.0, -1e4, np.log(3)]).float()).toward_uniform
    assert_close(push, torch.tensor([0.25, 0, -0.25]))


def test_without_evidence_it_is_ppo_bit_for_bit():
    """Either arm leads to either state, so the action changes nothing."""
    env = EnvSettings(env="hca/AmbiguousBandit-v0", env_config={"crossover": 0.5})
    trainers = [LocalTrainer(env, Settings(credit=name), seed=0) for name in ("gated", "gae")]
    for trainer, _ in product(trainers, range(6)):
        trainer.step()
    assert_close(*(trainer.agent.state_dict() for trainer in trainers), atol=0, rtol=0)


def test_gates_stay_shut_when_rewards_belong_to_other_episodes():
    history = batches("MarkedPayout", 30, length=40)
    estimator, _ = taught(replace(batch, rewards=batch.rewards.roll(1, 0)) for batch in history)
    assert estimator.replay.size > 1000
    assert not estimator.on_outcomes.chosen.any()


@pytest.mark.parametrize(
    ("name", "knobs", "kind"),
    [
        ("DelayedEffect", {"length": 30, "noise": 2, "cued": True}, outcomes.FINAL),
        ("MidPayout", {"length": 40}, outcomes.BY_SIZE),
        ("MarkedPayout", {"length": 40}, outcomes.BY_MARKER),
    ],
)
def test_the_outcome_is_found_by_what_marks_it(name, knobs, kind):
    estimator, batch = taught(batches(name, 16, **knobs))
    openness = estimator.credit(batch).openness
    assert estimator.on_outcomes.chosen[kind].any()
    assert openness[:, 0].mean() > 0.9 > 9 * openness[:, 1:].mean()


@pytest.mark.parametrize(("gamma", "sign"), [(None, 1), (0.9, -1)])
def test_an_unset_gamma_discounts_nothing_and_a_set_one_keeps_its_meaning(gamma, sign):
    """The gain of 1.5 comes 199 steps and several fragments after the cost of 1."""
    knobs = {"length": 200, "cost_step": 0, "payoff": "final", "gain": 1.5, "noise": 0}
    history = list(batches("Investment", 4, **knobs))
    pieces = [part_of(batch, start, start + 50) for batch in history for start in range(0, 200, 50)]
    estimator, batch = taught(pieces[:-3], gamma=gamma)
    gradient = estimator.credit(batch).gradient(estimator.actions, batch)[:, 0, 1].mean()
    assert sign * gradient > 0.08


def test_a_noisy_gain_overrules_a_clear_cost_once_it_shows():
    estimator, batch = taught(batches("Investment", 16, envs=64, length=40))
    assert estimator.on_outcomes.chosen[outcomes.BY_LAG].any()
    assert estimator.credit(batch).gradient(estimator.actions, batch)[:, 0, 1].mean() > 0.2


@pytest.mark.parametrize(
    ("name", "knobs"),
    [
        ("DelayedEffect", {"length": 30, "noise": 0.3}),
        ("NearOrFar", {"length": 30, "near": 1.0, "far": 1.3}),
    ],
)
def test_the_first_decision_gets_the_exact_gradient(name, knobs):
    estimator, _ = taught(batches(name, 12, envs=64, **knobs))
    (batch,) = batches(name, 1, envs=1000, seed=1, **knobs)
    solution = Solution(make_task(f"hca/{name}-v0", **knobs))
    exact = solution.gradient[np.abs(solution.gradient).sum(1).nonzero()[0][0]]
    estimate = estimator.credit(batch).gradient(estimator.actions, batch)[:, 0].mean(0).numpy()
    assert np.linalg.norm(estimate - exact) < 0.2 * np.linalg.norm(exact)


@pytest.mark.parametrize("scale", [1000, 0.001])
def test_credit_has_no_units(scale):
    history = list(batches("MidPayout", 6, length=40))
    scaled = [replace(batch, rewards=scale * batch.rewards) for batch in history]
    plain, other = (estimator.credit(batch) for estimator, batch in map(taught, (history, scaled)))
    assert plain.openness is not None
    assert_close(plain.weighted(), other.weighted(), atol=0.05, rtol=0.02)


def test_the_treasure_is_explained_by_the_key_and_the_door():
    estimator, batch = taught(batches("KeyToDoor", 16, envs=64, length=30))
    treasure = estimator.explain(batch)[batch.rewards[:, -1] > 0][..., -1].mean(0)
    assert treasure[[0, 28]].min() > 10 * treasure[1:28].max()
