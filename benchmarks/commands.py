"""Whole commands, start-up included."""

import subprocess
import sys
from pathlib import Path

from harness import main


def aqstore(*arguments):
    command = [Path(sys.executable).with_name("aqstore"), *arguments]
    subprocess.run(command, check=True, capture_output=True)


def c1(bench):
    """The quick start's commands, `info` and `--help`."""
    store, extract = bench.scratch / "gpt2.zarr", ["extract", "--model", "openai-community/gpt2"]
    aqstore(*extract, "--out", store)
    seconds, _ = bench.race(
        {
            "--help": lambda _: aqstore("--help"),
            "info": lambda _: aqstore("info", store),
            "verify": lambda _: aqstore("verify", store),
            "extract": lambda out: aqstore(*extract, "--out", out),
            "probe": lambda out: aqstore("probe", store, "--out", out),
        }
    )
    bench.require("seconds for --help", seconds["--help"], most=0.3)
    bench.require("seconds for info", seconds["info"], most=1.5)


if __name__ == "__main__":
    main({"C1": c1}, __doc__)
