import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from late_rewards import steps_with

from hca_rllib.redistribution.ledger import Ledger
from hca_rllib.redistribution.replay import Replay
from hca_rllib.redistribution.schedule import ANY_PAYMENT, Band, Schedule

EARNED = torch.tensor([1.0, 2, 4, 8, 16, 32, 64])[None, :, None]
ENDED = [0, 0, 0, 0, 1, 0, 1]
SCHEDULES = [
    (Schedule(), [0, 0, 0, 0, 31, 0, 96]),
    (Schedule(period=2), [0, 3, 0, 12, 16, 0, 96]),
    (Schedule(period=ANY_PAYMENT), [0, 0, 7, 0, 24, 0, 96]),
    (Schedule((Band(2, 2, 1.0),)), [0, 0, 1, 2, 28, 0, 96]),
    (Schedule((Band(1, 2, 1.0),)), [0, 0.5, 1.5, 3, 26, 0, 96]),
    (Schedule((Band(1, 1, 0.5),)), [0, 0.5, 1, 2, 27.5, 0, 96]),
    (Schedule((Band(2, 2, 1.0),), settles=False), [0, 0, 1, 2, 4, 0, 0]),
]


@pytest.mark.parametrize(("schedule", "paid"), SCHEDULES)
def test_each_schedule_pays_when_it_says_and_survives_a_checkpoint(schedule, paid):
    payments = Ledger(schedule).post(EARNED, steps_with([0, 0, 1, 0, 0, 0, 0], ENDED))
    assert payments.paid.flatten().tolist() == paid
    assert payments.is_known.all()
    assert Schedule.from_tensor(schedule.to_tensor()) == schedule


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([schedule for schedule, _ in SCHEDULES[:-1]]),
    st.lists(st.tuples(st.integers(-3, 3), st.sampled_from([0, 0, 0, 1])), min_size=1, max_size=20),
    st.integers(1, 5),
)
def test_cuts_change_no_payment_and_every_earning_is_paid(schedule, rows, span):
    values, ended = zip(*rows, (1, 1), strict=True)
    steps = steps_with(values, ended)
    earned, ledger = steps.rewards[..., None] + 1, Ledger(schedule)
    whole = Ledger(schedule).post(earned, steps).paid
    cuts = [slice(start, start + span) for start in range(0, len(values), span)]
    pieces = [ledger.post(earned[:, cut], steps.times(cut)).paid for cut in cuts]
    torch.testing.assert_close(torch.cat(pieces, 1), whole)
    torch.testing.assert_close(whole.sum(), earned.sum())


@pytest.mark.parametrize(
    ("schedule", "known"),
    [(Schedule(), [1, 1, 1, 1, 0, 1, 1]), (Schedule((Band(2, 2, 1.0),)), [0, 0, 1, 1, 1, 1, 1])],
)
def test_payments_for_steps_that_were_never_seen_are_unknown(schedule, known):
    payments = Ledger(schedule).post(EARNED, steps_with([0] * 7, ENDED, first_age=5))
    assert payments.is_known.flatten().tolist() == known


def test_the_replay_keeps_to_its_cap_and_gives_only_whole_episodes(monkeypatch):
    monkeypatch.setattr("hca_rllib.redistribution.replay.MOST_BYTES", 14_000)
    steps = steps_with(range(10), [0, 0, 0, 0, 1] * 2)
    picture = torch.zeros((), dtype=torch.uint8).expand(1, 10, 1000)
    replay = Replay()
    for _ in range(3):
        replay.add(type(steps)(**vars(steps) | {"pictures": picture}))
    assert len(replay) == 13
    assert replay.latest(100).rewards.flatten().tolist() == [7, 8, 9, *range(10)]
    read, cuts = replay.read(replay.pieces(Schedule())[:1])
    assert read.rewards.flatten().tolist() == [0, 1, 2, 3, 4]
    assert cuts.flatten().tolist() == [1, 0, 0, 0, 0]
