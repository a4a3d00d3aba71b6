"""Records one episode of an env that renders."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import write_atomically
from hca_rllib.extras import require_extra
from hca_rllib.policy import Policy
from hca_rllib.sampling.envs import make_env
from hca_rllib.settings import EnvSettings

# Suffix: ffmpeg's codec and pixel format.
FORMATS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "rgb8")}
_SMALLEST_SIDE = 320  # Encoders and players smear a grid that has one pixel for each cell.


def record_video(
    policy: Policy,
    settings: EnvSettings,
    path: Path,
    max_steps: int,
    greedy: bool = False,
    seed: int = 0,
) -> None:
    """Frames go to the encoder one by one, so a long episode needs no more memory."""
    # Recording needs neither screen nor sound, and pygame complains where it finds none.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with closing(make_env(settings)) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UserError(
                f"{settings.name} does not render: its metadata lists no `rgb_array` among its "
                "render_modes. Leave out --video."
            )
    require_extra("video", "imageio_ffmpeg")
    from imageio_ffmpeg import write_frames

    codec, pixels = FORMATS[path.suffix.lower()]
    with closing(make_env(settings, "rgb_array")) as env, tempfile.TemporaryDirectory() as folder:
        frames = _frames(policy, env, max_steps, greedy, seed)
        first = next(frames)
        draft = Path(folder, f"video{path.suffix}")
        encoder = write_frames(
            str(draft),
            first.shape[1::-1],
            fps=env.metadata.get("render_fps") or 30,
            codec=codec,
            pix_fmt_out=pixels,
            macro_block_size=1,
            ffmpeg_log_level="error",
        )
        with closing(encoder):
            for frame in chain([None, first], frames):  # None starts the encoder.
                encoder.send(frame)
        write_atomically(path, draft.read_bytes())


def _frames(
    policy: Policy, env: gym.Env[Any, Any], max_steps: int, greedy: bool, seed: int
) -> Iterator[np.ndarray]:
    obs, _ = env.reset(seed=seed)
    policy.reset()
    yield _render(env)
    for _ in range(max_steps):
        obs, _, terminated, truncated, _ = env.step(policy.act(obs, greedy))
        yield _render(env)
        if terminated or truncated:
            return


def _render(env: gym.Env[Any, Any]) -> np.ndarray:
    """RGB bytes with even sides, which H.264 needs."""
    try:
        frame = np.asarray(env.render())
    except gym.error.DependencyNotInstalled as error:
        raise UserError(f"The env cannot render: {error}") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4):
        raise UserError(f"render() must give a [height, width, 3] array, not shape {frame.shape}.")
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = frame * 255
    if (zoom := _SMALLEST_SIDE // max(frame.shape[:2])) > 1:
        frame = frame.repeat(zoom, 0).repeat(zoom, 1)
    padding = (0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)
    return np.ascontiguousarray(np.pad(frame[..., :3], padding, "edge"), np.uint8)
