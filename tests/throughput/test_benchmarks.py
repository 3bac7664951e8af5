import re
import subprocess
import sys
from pathlib import Path

import tiny_models as tiny

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_the_race_against_the_tuned_loop_runs_and_agrees():
    """Its speed is not judged here, and so neither is its exit status."""
    Path("prompts.txt").write_text("\n".join(tiny.sentences(40)))
    flags = ["--device=cpu", "--repeats=1", "--dataset=prompts.txt", "--checkpoint"]
    command = [sys.executable, BENCHMARKS / "large_models.py", "E4", *flags, tiny.saved("model")]
    run = subprocess.run(command, capture_output=True, text=True)
    assert re.search(r"distance from plain transformers: .* met\n", run.stdout), run.stderr
