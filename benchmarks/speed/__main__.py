"""Time the whole library as users meet it, and the peers beside it.

python -m benchmarks.speed [contests] [verbs] [scaling] [nonparametric] [--output FOLDER]
"""

import argparse
import pathlib
import subprocess
import sys

from . import contests, scaling, verbs


def nonparametric(output):
    subprocess.run([sys.executable, "-m", "benchmarks.nonparametric_speed"], check=True)


SECTIONS = {
    "contests": contests.main,
    "verbs": verbs.main,
    "scaling": scaling.main,
    "nonparametric": nonparametric,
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
