"""Tasks drawn from a seed, each with a known optimum.

At each decision the agent sees a cue and may pass (action 0) or act (action 1). Acting costs a
little, early. It is right when the cue says so, and the payoff for right decisions comes late,
among noise.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import numpy as np
from gymnasium import spaces

from hca_envs.knobs import Between
from hca_envs.task import Step

Cue = Literal["flag", "threshold", "xor", "picture", "memory"]
Payoff = Literal["final", "fixed_delay", "marked", "rare_loss", "spread"]
CUES: tuple[Cue, ...] = get_args(Cue)

_SHAPES = np.array([[[0, 1, 0], [1, 1, 1], [0, 1, 0]], [[1, 0, 1], [0, 1, 0], [1, 0, 1]]])
_SIDE = 5
_MEMORY_GAP = 3
_LOSS_CHANCE = 0.2
_MOST_DECISIONS = 3
# Columns of a state. Three more follow for each decision, and then the distractors.
_TIME, _PAY_TIME, _READING, _FIXED = 0, 1, 2, 3
_ANSWER, _DETAIL, _ACTED, _PER_DECISION = 0, 1, 2, 3


@dataclass(frozen=True)
class GeneratedTask:
    cue: Cue
    payoff: Payoff
    length: int
    decision_steps: tuple[int, ...]
    delay: int  # of a `fixed_delay` payoff, after its decision
    cost: float  # of acting, as a share of the payoff for a right decision
    cost_delay: int
    noise: float  # the standard deviation of each step's reward, in payoffs
    distractors: int
    scale: float

    @property
    def optimal_return(self) -> float:
        """Every decision is right, which pays 1/2, and half of them act."""
        return self.scale * len(self.decision_steps) * (1 - self.cost) / 2

    def make_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        shape = (_SIDE, _SIDE, 2) if self.cue == "picture" else (5 + self.distractors,)
        return spaces.Box(-1.0, 1.0, shape), spaces.Discrete(2)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        states = rng.random((count, _FIXED + _MOST_DECISIONS * _PER_DECISION + self.distractors))
        states[:, _TIME] = 0
        states[:, _PAY_TIME] = rng.integers(self._first_payoff, self.length - 1, count)
        decisions = self._decisions(states)
        decisions[..., _ANSWER] = decisions[..., _ANSWER] < 0.5
        decisions[..., _ACTED] = 0
        return states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Step:
        if not ((actions == 0) | (actions == 1)).all():
            raise ValueError(f"Actions must be 0 or 1: {actions}")
        states, count = states.copy(), len(states)
        decisions, time = self._decisions(states), states[:, _TIME, None].copy()
        since = time - self.decision_steps
        decisions[..., _ACTED] += (since == 0) * actions[:, None]
        acted = decisions[..., _ACTED]
        right = acted == decisions[..., _ANSWER]

        is_due = self._is_due(time, states[:, _PAY_TIME, None])
        rewards = self._payoffs(right, rng) * is_due
        rewards -= self.cost * acted * (since == self.cost_delay)
        ended = time[:, 0] == self.length - 1
        # A payoff that comes in one piece is paid without noise.
        is_noisy = (self.payoff == "spread") | ~is_due.any(1)
        noise = rng.normal(0, self.noise, count) * is_noisy
        states[:, _TIME] += 1
        states[:, _READING] = rng.random(count)
        states[:, states.shape[1] - self.distractors :] = rng.random((count, self.distractors))
        return Step(states, self.scale * (rewards.sum(1) + noise), ended, right.all(1))

    def observe(self, states: np.ndarray) -> np.ndarray:
        """Deciding, the clock, a marked payoff, two cue features, then the distractors."""
        decisions, time = self._decisions(states), states[:, _TIME]
        deciding = time[:, None] == self.decision_steps
        shown = time[:, None] + _MEMORY_GAP * (self.cue == "memory") == self.decision_steps
        answer, detail = ((decisions[..., part] * shown).sum(1) for part in (_ANSWER, _DETAIL))
        marked = (self.payoff == "marked") & (time == states[:, _PAY_TIME])
        status = np.column_stack([deciding.any(1), time / self.length, marked])
        if self.cue == "picture":
            return _pictures(status, answer, detail)
        cues = np.column_stack(self._cues(answer, detail)) * shown.any(1)[:, None]
        if self.cue == "threshold":  # the reading varies all the time, and matters when deciding
            cues[:, 0] += ~shown.any(1) * (2 * states[:, _READING] - 1)
        distractors = 2 * states[:, states.shape[1] - self.distractors :] - 1
        return np.column_stack([status, cues, distractors]).astype(np.float32)

    @property
    def _first_payoff(self) -> int:
        return self.decision_steps[-1] + self.length // 4

    def _decisions(self, states: np.ndarray) -> np.ndarray:
        """A view [N, decisions, 3] of `states`."""
        stop = _FIXED + len(self.decision_steps) * _PER_DECISION
        return states[:, _FIXED:stop].reshape(len(states), -1, _PER_DECISION)

    def _cues(self, answer: np.ndarray, detail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign, coin = 2 * answer - 1, np.where(detail < 0.5, -1, 1)
        if self.cue == "threshold":
            return 0.3 + sign * (0.02 + 0.6 * detail), np.zeros_like(sign)
        return (coin, coin * sign) if self.cue == "xor" else (answer, 1 - answer)

    def _is_due(self, time: np.ndarray, pay_time: np.ndarray) -> np.ndarray:
        if self.payoff == "final":
            return time == self.length - 1
        if self.payoff == "fixed_delay":
            return time - self.delay == self.decision_steps
        return time >= self._first_payoff if self.payoff == "spread" else time == pay_time

    def _payoffs(self, right: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[N, decisions]. In expectation a right decision is paid 1/2 in all, a wrong one -1/2."""
        if self.payoff == "rare_loss":
            return 0.5 - (~right & (rng.random(right.shape) < _LOSS_CHANCE)) / _LOSS_CHANCE
        return (right - 0.5) / (self.length - self._first_payoff if self.payoff == "spread" else 1)


def _pictures(status: np.ndarray, answer: np.ndarray, detail: np.ndarray) -> np.ndarray:
    """A cross or a plus at one of nine places. The second channel's rows show the status."""
    pictures = np.zeros((len(status), _SIDE, _SIDE, 2), np.float32)
    pictures[:, ::2, :, 1] = status[:, :, None]
    for row in status[:, 0].nonzero()[0]:
        top, left = divmod(int(9 * detail[row]), 3)
        pictures[row, top : top + 3, left : left + 3, 0] = _SHAPES[int(answer[row])]
    return pictures


def generated(task: Annotated[int, Between(0, 2**31)] = 0) -> GeneratedTask:
    """A task drawn from the seed `task`: its cue, decisions, delay, cost, noise and scale."""
    rng = np.random.default_rng(task)
    length = int(np.exp(rng.uniform(np.log(30), np.log(120))))
    count = rng.choice([1, 2, 3], p=[0.5, 0.3, 0.2])
    # Decisions fall in the first half, far enough apart for a remembered cue.
    slots = np.arange(_MEMORY_GAP, length // 2, _MEMORY_GAP + 1)
    steps = tuple(sorted(rng.choice(slots, count, replace=False).tolist()))
    return GeneratedTask(
        cue=CUES[task % len(CUES)],
        payoff=get_args(Payoff)[rng.choice(5, p=[0.3, 0.2, 0.2, 0.2, 0.1])],
        length=length,
        decision_steps=steps,
        delay=int(rng.integers(length // 3, length - steps[-1] - 1)),
        cost=float(rng.choice([0, rng.uniform(0.1, 0.6)])),
        cost_delay=int(rng.integers(0, 12)),
        noise=float(np.exp(rng.uniform(np.log(0.3), np.log(1.5)))),
        distractors=int(rng.integers(0, 7)),
        scale=float(10 ** rng.uniform(-2, 2)),
    )
