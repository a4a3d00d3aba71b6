"""Rule 7's last resort: rare steps are credited with their whole return."""

from torch import Tensor

from hca_rllib.credit.gae import generalized_advantage
from hca_rllib.credit.gated import rules
from hca_rllib.credit.gated.classifier import TINY
from hca_rllib.credit.gated.replay import Replay
from hca_rllib.credit.trajectories import Trajectories

_GAIN = 3.0  # the size of this credit; GAE's is 1


def share(batch: Trajectories, is_rare: Tensor, replay: Replay) -> Tensor:
    """[N, T]. A batch that cuts its episodes short does not hold their returns."""
    whole = (batch.ended.gather(1, batch.last_times) & is_rare).sum() / is_rare.sum()
    return is_rare * whole * rules.forgotten(replay.size, replay.added)


def advantage(batch: Trajectories, gamma: float, by_gae: Tensor) -> Tensor:
    """[N, T], the return's advantage, amplified because the steps that get it are few."""
    plain = generalized_advantage(batch, gamma, 1.0)
    spread = plain.std(correction=0).clamp_min(TINY)
    return (plain - plain.mean()) / spread * _GAIN * by_gae.std(correction=0)
