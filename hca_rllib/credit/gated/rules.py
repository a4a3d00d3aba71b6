"""The rules that turn evidence into credit. docs/gated.md gives their ablations.

Rule 1, which picks the steps to study, is `credit.unusual.replay_odds`.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, softshrink

from hca_rllib.credit.gated import outcomes


def confidence(z: Tensor, significance: float) -> Tensor:
    """Rule 2: an outcome [K] counts as far as held-out decisions confirm it, from 0 to 1.

    The best of m tests reaches z² of about 3 log m by luck, so a kind with m columns pays that.
    """
    penalty = torch.zeros_like(z)
    for kind in (outcomes.NEAR, *outcomes.KINDS.values()):
        penalty[kind] = 3 * z.new_tensor(kind.stop - kind.start).log()
    return ((z - (significance**2 + penalty).sqrt()) / 1.5).clamp(0, 1).square()


def clearest_split(z: Tensor, significant: Tensor, leads: Tensor) -> Tensor:
    """Rule 3: count each reward once. Gives the outcomes [K] to credit, which may be none.

    They are the significant ones that do not overlap the clearest far outcome among `leads`.
    """
    shared = outcomes.NEAR, outcomes.FINAL
    splits = [(*shared, kind) for kind in (outcomes.BY_LAG, outcomes.BY_SIZE, outcomes.BY_MARKER)]
    masks = torch.stack([outcomes.columns(*kinds) for kinds in (*splits, [outcomes.WHOLE])])
    masks = masks.to(z.device)
    far = leads & ~outcomes.columns(outcomes.NEAR, outcomes.GAE).to(z.device)
    best = (masks * far * z).amax(1).argmax()
    return masks[best] & significant & far.any()


def union(covariance: Tensor) -> Tensor:
    """Rule 3 for two sums of rewards: weights [2] that count once what both hold.

    They are the regression of the union on the sums. Each sum's covariance with it is its variance.
    """
    variances = covariance.diagonal()
    return torch.linalg.solve(covariance + 1e-6 * variances.diag(), variances).clamp(0, 1)


def openness(local_z: Tensor, attention: Tensor, significance: float) -> Tensor:
    """Rule 4: act only in the states where the effect is clear. Rises from 0 to 1.

    An ordinary step, whose `attention` is near 0, needs half as much evidence again: there are so
    many that one false alarm would displace much of GAE's credit.
    """
    return (local_z - significance * (1.5 - attention / 2) + 1).clamp(0, 1)


def rest_ridge(prior: Tensor, variance: Tensor, is_clear: Tensor) -> Tensor:
    """Rule 5: bet that the other rewards matter little, until evidence says otherwise.

    Gives the ridge for a normal prior on their effect, with `prior` as its standard deviation.
    """
    return torch.where(is_clear, 1.0, (variance / prior.square().clamp_min(1e-12)).clamp(1, 1e12))


def exploration(effect: Tensor, doubt: Tensor, floor: Tensor) -> Tensor:
    """Rule 6: keep every action alive while a bet is in doubt, so that the bet can be lost.

    Gives the size of a push toward the uniform policy. Against an `effect` [..., P] on the return,
    the other actions together settle at a chance of about `floor * doubt`.
    """
    return 2 * floor * doubt * effect.abs().amax(-1)


def patience(odds: Tensor, budget: float) -> Tensor:
    """Rule 7: at rare steps, be no surer than the evidence about the whole return.

    Gives a push toward `leaning` that averages to at most `budget`. What is learned elsewhere, or
    an early cost, could otherwise end an action before its payoff has shown.
    """
    is_rare = (odds >= 1.5).to(odds)
    return is_rare * (budget / is_rare.mean().clamp_min(1e-9)).clamp_max(2)


def leaning(z: Tensor) -> Tensor:
    """Rule 7's aim: log odds [..., P] that follow the evidence, and never rule an action out.

    With more actions, luck alone gives one of them a higher z score.
    """
    return (2 * softshrink(z, max(1, math.log2(z.shape[-1])) / 2)).clamp(-3.5, 3.5)


def forgotten(held: Tensor, added: Tensor) -> Tensor:
    """Rule 7 hands rare steps over to Monte Carlo credit as the replay overflows. From 0 to 1.

    The replay's evidence then stops growing, but a policy's weights go on adding it up.
    """
    return 1 - (held.clamp_min(1) / added.clamp_min(1)).square()


def boldness(chance: Tensor, trust: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """Rule 8: follow a clear effect quickly, even where the policy has all but dropped its action.

    Gives factors for hindsight's credit and for PPO's clip. A policy gradient fades with the
    `chance` of the better action, and the clip lets a small chance grow only by small steps.
    """
    return 1 / chance.clamp_min(1 / (1 + 9 * strength)), 1 + 2 * strength * trust


def stride(hindsight_share: Tensor, chance: Tensor, trust: Tensor, strength: float) -> Tensor:
    """Rule 8's factor for the policy's learning rate: quiet credit bears longer steps than GAE's.

    Once the better actions are likely, a longer step could only shake the policy.
    """
    missed = (trust * (1 - chance)).sum() / trust.sum().clamp_min(1)
    return 1 + strength * (2 * hindsight_share).clamp_max(1) * (10 * missed - 0.5).clamp(0, 1)


def steady(weight: Tensor, usual_spread: Tensor) -> tuple[Tensor, Tensor]:
    """Rule 9: in very long episodes, learn little from a batch in which nothing happens.

    Gives GAE's weight and the share of the policy's learning rate. Adam takes full steps on the
    faintest noise, so many such batches would undo what the rare decisions taught.
    """
    quietness = 1 / (weight * usual_spread)
    return weight * quietness.clamp_max(1), (3 * quietness).clamp_max(1).square()


def beyond_gae(held_out: Tensor, noise: Tensor, lead_over_gae: float) -> Tensor:
    """Rule 10: leave to GAE what it shows itself. Gives the predictions [M, K] that remain.

    Each is compared with GAE's for the same decision, in units of their outcomes' `noise` [K].
    One task can hold both a decision that GAE credits well and one that it misses.
    """
    clarity = held_out / noise
    return held_out * (clarity.square() > lead_over_gae * clarity * clarity[:, outcomes.GAE])


def blindness(effect: Tensor, features: Tensor, stakes: Tensor) -> Tensor:
    """Rule 11: distrust a bet that favours one action in states that differ. From 0 to 1.

    Such an `effect` [S, P], as of a fixed cost, is the first to show, because all states pool their
    evidence. What the action buys in only some of them shows much later. `stakes` [S] weigh them.
    """
    shares = stakes / stakes.sum().clamp_min(1e-12)
    agreement = (shares @ normalize(effect, dim=-1)).norm()
    total = shares @ features.square().sum(-1)
    variety = (total - (shares @ features).square().sum()) / total.clamp_min(1e-12)
    return ((agreement - 0.8) / 0.15).clamp(0, 1) * (30 * variety).clamp(0, 1)


def is_overruled(effect: Tensor, rest: Tensor) -> Tensor:
    """Rule 11 also distrusts the states [...] where the other rewards' estimate turns the bet.

    If noise did that, only trials of the action that it ruled out can show it.
    """
    return (effect * (effect + rest)).sum(-1) < 0


def cautious_floor(floor: float, distrust: Tensor, caution: float) -> Tensor:
    """Rule 11's answer: up to ten times rule 6's `floor`, which keeps the evidence coming."""
    return floor * (1 + 9 * caution * distrust)


def retained(priority: Tensor, trust: Tensor, turnovers: float) -> Tensor:
    """Rule 12: keep the trials that test a bet, which other steps would soon push out.

    A `priority` in the replay falls by 1 each time that the replay turns over.
    """
    return priority + turnovers * trust
