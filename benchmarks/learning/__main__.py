"""Compares `gated` with PPO. Run it again to resume, or twice at once to use two cores.

python -m benchmarks.learning [--out DIR] [SECTION ...]

Trials are kept under DIR by task, setting and seed. Delete them after changing the code.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.learning import sections
from benchmarks.learning.ablation import ablation
from benchmarks.learning.curves import draw_curves
from benchmarks.learning.generated import generated
from benchmarks.learning.papers import other_estimators
from benchmarks.learning.third_party import third_party
from benchmarks.learning.trials import Store

SECTIONS = sections.SECTIONS | {
    "other-estimators": other_estimators,
    "third-party": third_party,
    "ablation": ablation,
    "generated": lambda store: generated(store, arguments.tasks),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--out", type=Path, default=Path("runs/learning"))
parser.add_argument("--seeds", type=int, default=5, help="how many, counting from 1")
parser.add_argument("--tasks", type=int, default=100, help="how many generated tasks")
parser.add_argument("--retune", action="store_true", help="search PPO's settings again")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"unknown section {min(unknown)}")

torch.set_num_threads(1)
store = Store(arguments.out, range(1, arguments.seeds + 1), arguments.retune)
for name in arguments.sections or SECTIONS:
    text = SECTIONS[name](store)
    (arguments.out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
    print(f"## {name}\n\n{text}\n", flush=True)
    if name in ("hard", "other-estimators"):
        draw_curves(store, arguments.out / "curves.png", name == "other-estimators")
