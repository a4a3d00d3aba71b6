import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hca_rllib.cli import run_options


def evaluate(
    run: run_options.RunFolder,
    episodes: Annotated[
        int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many to play.")
    ] = 100,
    greedy: Annotated[
        bool, typer.Option("--greedy", help="Take the most likely action, instead of a sample.")
    ] = False,
    checkpoint: run_options.Checkpoint = "latest",
    seed: run_options.Seed = 0,
    max_steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Cut an episode that lasts longer.")
    ] = 30_000,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the env: env_config.noise=0."),
    ] = None,
    video: Annotated[
        Path | None,
        run_options.output_file("Also record one episode, as .mp4 or .gif.", ".mp4", ".gif"),
    ] = None,
    as_json: run_options.Json = False,
) -> None:
    """Play a trained policy and report its return. Starts no Ray."""
    from hca_rllib.experiments.run_folder import open_run
    from hca_rllib.policy import load_policy
    from hca_rllib.tools.evaluate import describe_evaluation, env_to_play, evaluate
    from hca_rllib.tools.video import record_video

    with redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        trained = open_run(run)
        policy = load_policy(trained, checkpoint)
        env = env_to_play(trained, policy, assignments or ())
        if video:
            record_video(policy, env, video, max_steps, greedy, seed)
            print(f"Wrote {video}")
        result = evaluate(policy, env, episodes, max_steps, greedy, seed)
    print(json.dumps(result) if as_json else describe_evaluation(result))
