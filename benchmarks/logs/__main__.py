"""python -m benchmarks.logs known|nothing|speed. Exits with 1 if a target is missed."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.logs.generate import KNOWN, Case, generate, without_effect
from hca_rllib.tools.diagnose.api import diagnose
from hca_rllib.tools.explain.api import explain


def known(options):
    """The median delay within 20%, and `earned` correlating at 0.9, at 100,000 rows."""
    print("| Log | Median delay | Found (95% interval) | Correlation | Means in their interval |")
    print("|---|---|---|---|---|")
    met = True
    for name, case in KNOWN.items():
        if options.only and not any(word in name for word in options.only):
            continue
        for seed in range(options.seed, options.seed + (options.count or 1)):
            log, truth, median = generate(case, options.rows or 100_000, seed)
            result, earnings = diagnose(log), explain(log)
            found, shown = np.nan, "cannot tell"
            if result["delay_quantiles"]:
                found = result["delay_quantiles"][1]
                shown = "{} ({} to {})".format(found, *result["delay_intervals"][1])
            correlation = np.corrcoef(earnings.earned, truth)[0, 1]
            codes = earnings.log.actions.labels["action"].codes
            means = np.bincount(codes, truth[earnings.log.places]) / np.bincount(codes)
            table = earnings.by_action
            inside = f"{((table['low'] <= means) & (means <= table['high'])).sum()} of {len(means)}"
            print(f"| {name} | {median:g} | {shown} | {correlation:.2f} | {inside} |", flush=True)
            met &= abs(found - median) <= 0.2 * median and correlation >= 0.9
    return met


def nothing(options):
    """At most 5 of 100 logs in which the actions do nothing claim an effect."""
    count, claims = options.count or 100, 0
    for seed in range(options.seed, options.seed + count):
        case = without_effect(seed)
        if diagnose(generate(case, options.rows or 10_000, seed)[0])["effect_found"]:
            claims += 1
            print(f"Seed {seed} claims an effect: {case}", flush=True)
    print(f"{claims} of {count} logs claim an effect.")
    return claims <= 0.05 * count


def speed(options):
    """Each command takes under a minute and 2 GB for a CSV file of a million rows."""
    met = True
    with tempfile.TemporaryDirectory() as folder:
        log = generate(Case(), options.rows or 1_000_000, options.seed)[0]
        log.to_csv(Path(folder, "log.csv"), index=False)
        for words in ("diagnose log.csv", "explain log.csv --csv earned.csv"):
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            command = [sys.executable, "-m", "hca_rllib.cli", *words.split()]
            subprocess.run(command, cwd=folder, check=True)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            seconds, gigabytes = sum(after[:2]) - sum(before[:2]), after.ru_maxrss / 1e6
            print(f"hca {words}: {seconds:.0f} CPU seconds, at most {gigabytes:.2f} GB")
            met &= seconds < 60 and gigabytes < 2
    return met


if __name__ == "__main__":
    checks = {check.__name__: check for check in (known, nothing, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seed", type=int, default=1000, help="The first; lower ones tuned it.")
    parser.add_argument("--count", type=int, help="Logs of each kind.")
    parser.add_argument("--only", nargs="+", help="Words in the names of the known logs to run.")
    arguments = parser.parse_args()
    sys.exit(not checks[arguments.check](arguments))
