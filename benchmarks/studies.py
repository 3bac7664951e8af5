"""The AQLES study as one command, and what a probe run's controls cost."""

from functools import partial
from pathlib import Path

from commands import aqstore as command
from harness import main
from probing import gpt2_store, race

import aqstore

CONFIG = Path(__file__).parents[1] / "configs/aqles.yaml"


def study(bench):
    """Three models, with controls and analyses. The weights are already downloaded."""
    options = bench.options
    data = ["--dataset", options.dataset, "--templates", options.templates]
    run = partial(command, "run", CONFIG, *data * bool(options.templates), "--out")
    seconds, _ = bench.race({"aqstore run configs/aqles.yaml": run})
    bench.require("seconds", *seconds.values(), most=300)


def controls(bench):
    """Twelve of GPT-2's layers: plain, with controls, and with 200 permutations."""
    store = gpt2_store(bench)

    def probe(out, **options):
        return aqstore.probe(store.path, layers="1-12", out=out, **options)

    for target in ("score", "tier"):
        print(f" {target}")
        plain = partial(probe, target=target, controls=False)
        contenders = {"plain": plain, "controls": partial(plain, controls=True)}
        seconds, _ = race(bench, contenders | {"permutations": partial(plain, permutations=200)})
        if target == "score":
            bench.require("plain runs", seconds["permutations"] / seconds["plain"], most=3)


if __name__ == "__main__":
    main({"study": study, "controls": controls}, __doc__)
