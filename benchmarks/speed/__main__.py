"""Time the whole library as users meet it, and the peers beside it.

python -m benchmarks.speed [SECTION ...] [--output FOLDER]
"""

import argparse
import pathlib

from . import batches, contests, curves, first_answers, scaling, verbs

SECTIONS = {
    "contests": contests.main,
    "batches": batches.main,
    "first": first_answers.main,
    "verbs": verbs.main,
    "scaling": scaling.main,
    "curves": curves.main,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--output", type=pathlib.Path, default="results")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    for section in options.sections or SECTIONS:
        print(f"\n{section}", flush=True)
        SECTIONS[section](options.output)
