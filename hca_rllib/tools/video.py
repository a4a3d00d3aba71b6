"""Records one episode of an env that renders."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import write_atomically
from hca_rllib.extras import require_extra
from hca_rllib.optimization.threads import one_thread
from hca_rllib.policy import Policy
from hca_rllib.sampling.copies import Copies
from hca_rllib.sampling.envs import Envs, probe_env
from hca_rllib.sampling.makers import EnvMaker
from hca_rllib.sampling.player import play_episodes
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
    with closing(EnvMaker(settings).make()) as env:
        metadata, is_single = env.metadata, isinstance(env, gym.Env)
    if not is_single or "rgb_array" not in metadata.get("render_modes", ()):
        raise UserError(
            f"{settings.name} does not render: it must be a single env whose metadata lists "
            "`rgb_array` among its render_modes. Leave out --video."
        )
    require_extra("video", "imageio_ffmpeg")
    from imageio_ffmpeg import write_frames

    codec, pixels = FORMATS[path.suffix.lower()]
    with tempfile.TemporaryDirectory() as folder:
        draft, encoder = Path(folder, f"video{path.suffix}"), None

        def encode(frame: np.ndarray) -> None:
            nonlocal encoder
            if encoder is None:
                encoder = write_frames(
                    str(draft),
                    frame.shape[1::-1],
                    fps=metadata.get("render_fps") or 30,
                    codec=codec,
                    pix_fmt_out=pixels,
                    macro_block_size=1,
                    ffmpeg_log_level="error",
                )
                opened.enter_context(closing(encoder)).send(None)  # starts it
            encoder.send(frame)

        spaces = probe_env(settings)
        if isinstance(settings.env, str) or callable(settings.env):
            config = settings.env_config | {"render_mode": "rgb_array"}
            settings = replace(settings, env_config=config)
        maker = EnvMaker(settings)
        maker.wrappers.append((_Filmed, {"take": encode}))
        with ExitStack() as opened, one_thread():
            envs = Envs([Copies.open(maker, spaces, range(1), seed)], "in this process")
            opened.callback(envs.close)
            play_episodes(envs, policy.agent, 1, seed=seed, greedy=greedy, max_steps=max_steps)
        write_atomically(path, draft.read_bytes())


class _Filmed(gym.Wrapper[Any, Any, Any, Any]):
    """Hands each frame of the first episode to `take`."""

    def __init__(self, env: gym.Env[Any, Any], take: Callable[[np.ndarray], None]) -> None:
        super().__init__(env)
        self._take, self._is_over = take, False

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        if not self._is_over:
            self._take(_render(self.env))
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not self._is_over:
            self._take(_render(self.env))
        self._is_over = self._is_over or result[2] or result[3]
        return result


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
