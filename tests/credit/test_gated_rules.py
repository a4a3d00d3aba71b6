"""Each rule of `gated`, on literal arrays."""

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from hca_rllib.credit import Categorical, Gaussian, make_estimator
from hca_rllib.credit.gated import rules
from hca_rllib.credit.gated.outcomes import BY_LAG, BY_SIZE, FINAL, GAE, OUTCOME_COUNT, WHOLE
from hca_rllib.credit.gated.scores import Scores
from hca_rllib.credit.unusual import replay_odds
from hca_rllib.errors import UserError

LAG, SIZE = BY_LAG.start, BY_SIZE.start


def scores(values):
    z = torch.zeros(OUTCOME_COUNT)
    z[list(values)] = tensor(list(values.values())).float()
    return z


def test_unusual_steps_are_replayed_first():
    odds = replay_odds(tensor([1.0] * 20 + [3, 6, 100]), 3)
    assert odds[-4:].tolist() == [1 / 64, 1, 4, 64]
    assert replay_odds(torch.full([20], 9.0), 3).tolist() == [1 / 8] * 20


def test_one_of_many_tests_needs_more_evidence():
    z = scores({FINAL.start: 3.75, WHOLE.start: 6, LAG: 4.5, SIZE: -9})
    expected = scores({FINAL.start: 0.25, WHOLE.start: 1})
    assert_close(rules.confidence(z, 3), expected)


@pytest.mark.parametrize(
    ("values", "chosen"),
    [
        ({0: 9, FINAL.start: 5, LAG: 7, SIZE: 6, WHOLE.start: 5}, [0, FINAL.start, LAG]),
        ({LAG: 5, SIZE: 6}, [SIZE]),
        ({0: 9, LAG: 5, WHOLE.start: 6}, [WHOLE.start]),
        ({0: 9}, []),
    ],
)
def test_no_reward_is_chosen_twice(values, chosen):
    z = scores(values)
    assert rules.clearest_split(z, z > 0, z > 0).nonzero()[:, 0].tolist() == chosen


@pytest.mark.parametrize(
    ("own", "shared", "expected"),
    [((1, 4), 0, [1, 1]), ((0, 3), 1, [0, 1]), ((2, 2), 1, [0.75, 0.75])],
)
def test_rewards_that_two_sums_share_count_once(own, shared, expected):
    """`own` and `shared` are the variances of independent rewards."""
    assert rules.union(tensor(own).float().diag() + shared).tolist() == pytest.approx(
        expected, abs=1e-4
    )


def test_gae_keeps_the_decisions_that_it_credits_itself():
    held_out, noise = torch.zeros(4, OUTCOME_COUNT), torch.ones(OUTCOME_COUNT)
    held_out[:, FINAL.start] = tensor([6, 6, 6, -6])
    held_out[:, GAE.start] = tensor([30, 20, -50, -30])
    noise[GAE] = 10
    assert rules.beyond_gae(held_out, noise, 2.5)[:, FINAL.start].tolist() == [0, 6, 6, 0]


def test_a_gate_opens_over_one_deviation():
    z = tensor([1.5, 2, 3, 9])
    assert rules.openness(z, tensor(1.0), 2.5).tolist() == [0, 0.5, 1, 1]
    assert rules.openness(z, tensor(0.0), 2.5).tolist() == [0, 0, 0.25, 1]


def test_the_rest_is_shrunk_by_its_noise_until_it_is_clear():
    ridge = rules.rest_ridge(tensor(2.0), tensor([100.0, 1, 100]), tensor([False, False, True]))
    assert ridge.tolist() == [25, 1, 1]


def test_the_worse_action_settles_near_the_floor():
    push, chance = rules.exploration(tensor([2.0, -2]), tensor(1.0), 0.025), tensor(0.5)
    for _ in range(300):
        chance = (chance.logit() + push * (0.5 - chance) - 2 * chance * (1 - chance)).sigmoid()
    assert chance == pytest.approx(0.025, abs=0.002)


def test_the_push_goes_to_rare_steps():
    assert_close(rules.patience(tensor([0.1, 1, 8, 64]), 0.1), tensor([0, 0, 0.2, 0.2]))
    assert rules.patience(tensor([1.0] * 99 + [8]), 0.1).max() == 2


def test_the_odds_ignore_faint_evidence_and_never_rule_an_action_out():
    assert rules.leaning(tensor([[0.4, -2], [2, 50]])).tolist() == [[0, -3], [3, 3.5]]
    assert rules.leaning(tensor([0.9, -2, 2.5, 50])).tolist() == [0, -2, 3, 3.5]


def test_monte_carlo_credit_takes_over_as_the_replay_overflows():
    assert rules.forgotten(tensor([0, 50, 100]), tensor([0, 50, 200])).tolist() == [0, 0, 0.75]


def test_an_unlikely_better_action_is_followed_faster():
    chances, trust = tensor([1, 0.25, 0.001]), tensor([0, 0.5, 1])
    assert_close(rules.boldness(chances, trust, 1), (tensor([1.0, 4, 10]), tensor([1.0, 2, 3])))
    assert_close(rules.boldness(chances, trust, 0), (torch.ones(3), torch.ones(3)))


@pytest.mark.parametrize(
    ("share", "chance", "trust", "expected"),
    [(0.9, 0.5, 1, 2), (0.25, 0.5, 1, 1.5), (0.9, 0.9, 1, 1.5), (0.9, 0.97, 1, 1), (1, 0, 0.01, 1)],
)
def test_steps_are_longer_while_hindsight_has_something_to_teach(share, chance, trust, expected):
    found = rules.stride(tensor(share), tensor([chance, 0]), tensor([trust, 0]), 1)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("signs", "states", "stakes", "expected"),
    [
        ([1, 2, 1], [0, 1, 1], [1, 1, 1], 1),
        ([1, -1, 1], [0, 1, 0], [1, 1, 1], 0),  # it tells the states apart
        ([1, 1, 1], [0, 0, 0], [1, 1, 1], 0),  # there is only one
        ([1, 1, -1], [0, 1, 1], [1, 1, 0], 1),
        ([1, 1, 1], [0, 1, 1], [0, 0, 0], 0),
    ],
)
def test_a_bet_is_blind_if_it_treats_different_states_alike(signs, states, stakes, expected):
    effect, features = tensor(signs)[:, None] * tensor([1.0, -1]), torch.eye(2)[states]
    found = rules.blindness(effect, features, tensor(stakes).float())
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_bet_that_the_other_rewards_turn_is_explored_more():
    effect, rest = tensor([1.0, -1]), tensor([[0.5, -0.5], [-0.5, 0.5], [-2, 2]])
    floor = rules.cautious_floor(0.025, rules.is_overruled(effect, rest), 1)
    assert_close(floor, tensor([0.025, 0.025, 0.25]))


def test_the_best_action_is_a_legal_one():
    policy = tensor([[0.2, 0.3, 0.5], [0.4, 0.6, 0]]).log().clamp_min(-1e9)
    effect = tensor([[1.0, 2, -3], [-2, -1, 9]])
    assert_close(Scores(Categorical(3), policy).chance_of_best(effect), tensor([0.3, 0.6]))
    assert Scores(Gaussian(1), torch.zeros(2)).chance_of_best(tensor([1.0, 2])) == 1


def test_a_quiet_batch_is_not_scaled_up():
    weight, share = rules.steady(tensor([60.0, 1]), tensor(0.5))
    assert_close(weight, tensor([2.0, 1]))
    assert_close(share, tensor([0.01, 1]))


def test_a_trusted_step_outlasts_more_turnovers():
    assert rules.retained(tensor([1.0, 1, 2]), tensor([0, 1, 0.5]), 3).tolist() == [1, 4, 3.5]


def test_a_bad_threshold_is_named():
    with pytest.raises(UserError, match=r"credit_config\.gain must be 0 or more"):
        make_estimator("gated", Categorical(2), 3, credit_config={"gain": "high"})
