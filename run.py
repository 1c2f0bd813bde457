"""Set up an environment in .venv, then run the main job or the tests in it.

python run.py [flags of python -m jaxdiff]
python run.py test [flags of pytest]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def main(arguments: list[str]) -> int:
    testing = arguments[:1] == ["test"]
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    package = f"{ROOT}[dev]" if testing else str(ROOT)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "--editable", package], check=True)
    if testing:
        return subprocess.call(
            [PYTHON, "-m", "pytest", "-n", "auto", "--dist", "loadfile", *arguments[1:]], cwd=ROOT
        )
    return subprocess.call([PYTHON, "-m", "jaxdiff", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
