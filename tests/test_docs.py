"""Every example in the manual runs, the manual builds, and its tables cover the code."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxdiff as jd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        # Blank lines in front make a traceback point at the page's own line.
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


@pytest.mark.filterwarnings("error::jaxdiff.ConvergenceWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for source in examples(page):
        exec(compile(source, str(page), "exec"), namespace)
    plt.close("all")


def test_the_manual_builds(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: jaxdiff\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    public = {name for name, value in vars(jd).items() if callable(value) and name[0] != "_"}
    assert set(listed) == public


def test_every_status_has_a_remedy_in_the_manual():
    text = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    assert [status for status in jd.Status if f"| `{status.name}` |" not in text] == []
