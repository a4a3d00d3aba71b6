"""`hca train` on one core and on all, beside Stable-Baselines3 and SBX. Needs idle Linux.

All train two 64×64 tanh networks on 8 envs: 2,048 steps a batch, 4 epochs, minibatches of 256.
Each figure is a whole command, less the same command stopped after two batches, which takes out
imports and compilation. The start of our env workers stays in. SBX is skipped if not installed.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

ENVS, LENGTH, EPOCHS, MINIBATCH = 8, 256, 4, 256
BATCH = ENVS * LENGTH
PEERS = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}


@dataclass(frozen=True)
class Speed:
    per_second: float
    per_cpu_second: float


def train_peer(package: str, env: str, steps: str, layout: str) -> None:
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    torch.set_num_threads(1)  # more threads only slow networks this small
    envs = make_vec_env(
        env, ENVS, vec_env_cls=SubprocVecEnv if layout == "processes" else DummyVecEnv
    )
    settings = {"n_steps": LENGTH, "n_epochs": EPOCHS, "batch_size": MINIBATCH, "device": "cpu"}
    import_module(package).PPO("MlpPolicy", envs, **settings).learn(int(steps))
    envs.close()


def peer_command(package: str, env: str, layout: str):
    return lambda steps: [sys.executable, __file__, "--peer", package, env, str(steps), layout]


def our_command(env: str, folder: Path):
    settings = {
        "num_envs_per_env_runner": ENVS,
        "rollout_fragment_length": LENGTH,
        "num_epochs": EPOCHS,
        "minibatch_size": MINIBATCH,
        "num_gpus_per_learner": 0,
    }
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    start = [sys.executable, "-m", "hca_rllib.cli", "train", env, *flags]
    return lambda steps: [*start, f"--steps={steps}", f"--out={folder / str(steps)}"]


def timed(command: list[str], cores: list[int]) -> tuple[float, float]:
    """Wall seconds, and CPU seconds with those of child processes."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    result = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(name: str, command, steps: int, cores: list[int]) -> Speed:
    short, long = timed(command(2 * BATCH), cores), timed(command(steps), cores)
    wall, cpu = ((steps - 2 * BATCH) / (b - a) for a, b in zip(short, long, strict=True))
    print(f"| {name} | {len(cores)} | {wall:,.0f} | {cpu:,.0f} | {long[0]:.1f} |", flush=True)
    return Speed(wall, cpu)


def same_weights(*folders: Path) -> bool:
    from hca_rllib import load_policy

    first, second = (load_policy(folder).agent.state_dict() for folder in folders)
    return all(first[name].equal(second[name]) for name in first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="HalfCheetah-v5", help="the MuJoCo task")
    parser.add_argument("--batches", type=int, default=100)
    parser.add_argument("--peer", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        train_peer(*args.peer)
        return
    steps, env, every = args.batches * BATCH, args.env, sorted(os.sched_getaffinity(0))
    one, peers = every[:1], {name: title for name, title in PEERS.items() if find_spec(name)}

    print("| Run | Cores | Steps a second | Steps a CPU second | Whole command, s |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        runs = Path(temporary)
        cart = measure("CartPole, ours", our_command("CartPole-v1", runs / "cart"), steps, one)
        cart_peers = [
            measure(f"CartPole, {title}", peer_command(name, "CartPole-v1", "one"), steps, one)
            for name, title in peers.items()
        ]
        alone = measure(f"{env}, ours", our_command(env, runs / "one"), steps, one)
        ours = measure(f"{env}, ours", our_command(env, runs / "every"), steps, every)
        theirs = [
            measure(f"{env}, {title}, {where}", peer_command(name, env, layout), steps, every)
            for name, title in peers.items()
            for layout, where in (("one", "one process"), ("processes", "a process an env"))
        ]
        same = same_weights(runs / "one" / str(steps), runs / "every" / str(steps))

    best_cart = max(peer.per_cpu_second for peer in cart_peers)
    best = max(peer.per_second for peer in theirs)
    print(f"\nCartPole per CPU second, over the faster peer: {cart.per_cpu_second / best_cart:.2f}")
    print(f"{env} by wall time, over the fastest peer: {ours.per_second / best:.2f}")
    print(f"{env} on {len(every)} cores over one: {ours.per_second / alone.per_second:.2f}")
    print(f"The weights on one core and on {len(every)} are {'the same' if same else 'DIFFERENT'}.")


if __name__ == "__main__":
    main()
