"""Every command, typed and called from Python, on inputs that no other benchmark has.

Each figure is from one run. The stores' activations are Gaussian.
"""

import sys
import time
from subprocess import PIPE

import indirect_objects
import numpy as np
import pandas as pd
import psutil
import yaml
from extraction import GPT2
from harness import main, peak_memory

import aqstore
from aqstore.prompts import load_prompts
from aqstore.throughput.meters import unused

CALLS = {"import": "from_files", "pairs": "matched_pairs"}


def both_ways(bench, command, *arguments, out=None, **options):
    """Print and return the figures, and the path that was written. `out` is its suffix."""
    paths = [unused(bench.scratch).with_suffix(out or "") for _ in range(2)]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    words = [word for one in arguments for word in (one if isinstance(one, list) else [one])]
    if command in ("push", "pull"):
        words, arguments = [*words, paths[0]], [*arguments, paths[1]]
    elif out is not None:
        flags, options = [*flags, f"--out={paths[0]}"], options | {"out": paths[1]}
    start = time.perf_counter()
    peak = peak_memory(command, *words, *flags) / 1e6
    whole = time.perf_counter() - start
    call = getattr(aqstore, CALLS.get(command, command))
    start = time.perf_counter()
    call(*arguments, **options)
    return shown(command, whole, peak, time.perf_counter() - start) | {"path": paths[0]}


def shown(command, whole, size, python):
    print(f"  {command:<10}{whole:8.1f} s {size:6.0f} MB, and in Python{python:8.2f} s", flush=True)
    return {"seconds": whole, "MB": size}


def imported(bench, rows, groups, classes=5, layers=3, width=96):
    """A lexicon's words in templates, from a NumPy file and a CSV file."""
    random, folder = np.random.default_rng(0), unused(bench.scratch).parent
    word = np.arange(rows) * groups // rows
    score = random.permutation(groups)[word] / groups
    table = pd.DataFrame({"word_id": word, "score": score, "tier": (classes * score).astype(int)})
    table["template_id"] = table.groupby("word_id").cumcount() % 10
    table["word"] = "w" + table["word_id"].astype(str)
    table["text"] = "Line " + table.index.astype(str) + " calls the work " + table["word"] + "."
    table.to_csv(folder / "rows.csv", index=False)
    values = random.standard_normal((layers, rows, width), np.float32)
    values += random.standard_normal((classes, width), np.float32)[table["tier"]] / 4
    np.save(folder / "values.npy", values)
    files = {"labels": folder / "rows.csv", "axes": "layer,row,feature", "pool": "last"}
    return both_ways(bench, "import", folder / "values.npy", **files, out=".zarr"), table


def probed(bench, store, **options):
    found = {"probe": both_ways(bench, "probe", store, **options, out="")}
    run = found["probe"]["path"]
    found["analyze"] = both_ways(bench, "analyze", run)
    found["report"] = both_ways(bench, "report", run, out=".html")
    return found


def explored(run):
    """Until the page's address is printed, with the memory that it holds then."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "aqstore", "explore", run]
    with psutil.Popen(command, stderr=PIPE, text=True) as server:
        assert any(line.startswith("Explorer:") for line in server.stderr)
        whole, size = time.perf_counter() - start, server.memory_info().rss / 1e6
        server.terminate()
    start = time.perf_counter()
    with aqstore.explore(run):
        return shown("explore", whole, size, time.perf_counter() - start)


def without_a_model(bench, rows):
    found = {}
    found["import"], table = imported(bench, rows, max(rows // 10, 23))
    store, more = found["import"]["path"], unused(bench.scratch).with_suffix(".csv")
    found |= {command: both_ways(bench, command, store) for command in ("info", "verify")}
    found |= probed(bench, store)
    found["explore"] = explored(found["probe"]["path"])
    other = aqstore.probe(store, target="score", layers=0, out=unused(bench.scratch)).path
    found["compare"] = both_ways(bench, "compare", [found["probe"]["path"], other])
    found["export"] = both_ways(bench, "export", store, out=".safetensors")
    found["push"] = both_ways(bench, "push", store, out=".zip")
    found["pull"] = both_ways(bench, "pull", found["push"]["path"], where="tier=0,1", out=".zarr")
    rest = aqstore.pull(store, where="tier!=0,1", out=unused(bench.scratch)).path
    found["merge"] = both_ways(bench, "merge", [found["pull"]["path"], rest], out=".zarr")
    table[["word"]].drop_duplicates().assign(length=lambda t: t["word"].str.len()).to_csv(
        more, index=False
    )
    found["label"] = both_ways(bench, "label", store, more)
    return found


def paired(bench, count):
    """Facts of two kinds that the bundled frames ask about."""
    facts = unused(bench.scratch).with_suffix(".csv")
    kinds = np.resize(["national capital", "state capital"], count)
    subjects = [f"Town {number}" for number in range(count)]
    pd.DataFrame({"kind": kinds, "subject": subjects, "answers": "Land"}).to_csv(facts, index=False)
    return {"pairs": both_ways(bench, "pairs", facts=facts, out=".csv")}


def with_a_model(bench, rows):
    prompts = unused(bench.scratch).with_suffix(".csv")
    table = load_prompts("hallucination").rows.query("tier == 'matched'")
    table.head(rows).to_csv(prompts, index=False)
    found = {"extract": both_ways(bench, "extract", model=GPT2, dataset=prompts, out=".zarr")}
    found["bench"] = both_ways(bench, "bench", model=GPT2, dataset=prompts, limit=rows, repeats=1)
    config = prompts.with_suffix(".yaml")
    steps = {"extract": {"dataset": str(prompts)}, "probes": {"label": {"target": "label"}}}
    config.write_text(yaml.safe_dump({"models": [GPT2], **steps}))
    found["run"] = both_ways(bench, "run", config, out="")
    store = found["extract"]["path"]
    run = aqstore.probe(store, target="label", layers="1-4", out=unused(bench.scratch)).path
    found["score"] = both_ways(bench, "score", run, table["text"].tail(rows).tolist())
    indirect_objects.pairs(rows // 2)[["clean", "corrupted"]].to_csv(prompts, index=False)
    found["patch"] = both_ways(bench, "patch", run, dataset=prompts)  # twins of equal length
    for command in ("ablate", "steer"):
        found[command] = both_ways(bench, command, run, draws=5)
    found["validate"] = both_ways(bench, "validate", store)
    return found


def require_growth(bench, small, large, factor):
    """Of the whole command, start-up included."""
    for measure in ("seconds", "MB"):
        growth = {name: large[name][measure] / small[name][measure] for name in small}
        worst = max(growth, key=growth.get)
        bench.require(f"largest growth in {measure}, of {worst}", growth[worst], most=1.1 * factor)


def sizes(bench, unit, counts, measure, factor=None):
    """The last two are compared. Unless `factor` says otherwise, the job grows with the count."""
    found = []
    for count in counts:
        print(f" {count:,} {unit}")
        found.append(measure(bench, count))
    require_growth(bench, *found[-2:], factor or counts[-1] / counts[-2])


def shaped(key, **shape):
    def measure(bench, count):
        store = imported(bench, **shape, **{key: count})[0]["path"]
        options = {"target": "tier", "task": "classify"} if key == "classes" else {}
        return probed(bench, store, **options)

    return measure


def rows(bench):
    """The commands that need no model. Three layers of width 96, and groups of ten rows."""
    sizes(bench, "rows", [46, 100_000, 1_000_000], without_a_model)


def classes(bench):
    """30,000 rows."""
    sizes(bench, "classes", [2, 10, 100], shaped("classes", rows=30_000, groups=3000))


def layers(bench):
    """3,000 rows of width 640."""
    sizes(bench, "layers", [1, 33], shaped("layers", rows=3000, groups=300, width=640))


def groups(bench):
    """200,000 rows."""
    sizes(bench, "groups", [10, 100_000], shaped("groups", rows=200_000), factor=2)


def facts(bench):
    """Matched pairs from a table of facts."""
    sizes(bench, "facts", [46, 100_000, 1_000_000], paired)


def prompts(bench):
    """The commands that run a model: GPT-2 on matched questions, with a probe of an early layer."""
    sizes(bench, "prompts", [40, 400], with_a_model)


if __name__ == "__main__":
    main({one.__name__: one for one in (rows, classes, layers, groups, facts, prompts)}, __doc__)
