"""Learning from late rewards. Run it again to resume, or several times at once for more cores.

python -m benchmarks.late [--out DIR] [SECTION ...]

Runs are kept under DIR by task, setting and seed. Delete them after changing the code.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.late.picture import draw
from benchmarks.late.runs import Store
from benchmarks.late.sections import SECTIONS

sections = SECTIONS | {"picture": draw}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
parser.add_argument("--out", type=Path, default=Path("runs/late"))
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(sections):
    parser.error(f"unknown section {min(unknown)}")

torch.set_num_threads(1)
for name in arguments.sections or sections:
    print(f"\n## {name}\n", flush=True)
    sections[name](Store(arguments.out))
