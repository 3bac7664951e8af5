"""Run the AQLES study's three models and compare their layers and analyses with reference values.

    .venv/bin/python scripts/reproduce_aqles.py FOLDER

FOLDER holds the study's lexicon.csv and templates.txt, and expected.csv with the columns model,
pool, layer, r2_same_folds, r2_nested and accuracy. Exits with 1 if any value is out of tolerance.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

import aqstore

# Each column of expected.csv: how it is probed, its metric and its tolerance.
QUANTITIES = {
    "r2_same_folds": ({"target": "score", "select": "same-folds"}, "r2", 0.002),
    "r2_nested": ({"target": "score"}, "r2", 0.002),
    "accuracy": ({"target": "tier"}, "accuracy", 0.015),
}

# Each model, with the pool that gives its published numbers.
MODELS = {
    "distilbert/distilbert-base-uncased": "mean",
    "google-bert/bert-base-uncased": "mean",
    "openai-community/gpt2": "last",
}
# Under same-folds: a record's id, quantity and field, its tolerance, and its value for each model.
# The first four are as published, the jump to one decimal. The rest are out of fold.
ANALYSED = {
    "best layer": ("H5", "ratio", "layer", 0, (5, 11, 9)),
    "largest jump, into layer": ("H7", "ratio", "layer", 0, (2, 3, 1)),
    "largest jump, ratio": ("H7", "ratio", "value", 0.05, (2.4, 3.6, 8.9)),
    "sub-token ρ, in sample": (
        "H6",
        "rho_subtokens_in_sample",
        "value",
        0.01,
        (0.332, 0.19, 0.027),
    ),
    "sub-token ρ, out of fold": ("H6", "rho_subtokens", "value", 0.01, (0.335, 0.219, 0.019)),
    "negativity ratio": ("H5", "ratio", "value", 0.03, (1.70, 1.74, 1.26)),
    "its null's median": ("H5", "null_median", "value", 0.03, (1.28, 1.21, 1.16)),
    "its p": ("H5", "p", "value", 0.02, (0.03, 0.001, 0.10)),
}


def run_folder(out: Path, model: str, quantity: str) -> Path:
    return out / f"{model.rpartition('/')[2]}-{quantity}"


def measure(model: str, pools: list[str], folder: Path, out: Path) -> pd.DataFrame:
    """Each quantity by pool and layer."""
    name = model.rpartition("/")[2]
    store = aqstore.extract(
        model,
        folder / "lexicon.csv",
        templates=folder / "templates.txt",
        pool=pools,
        dtype="float32",
        out=out / f"{name}.zarr",
    )
    columns = {}
    for quantity, (options, metric, _) in QUANTITIES.items():
        run = run_folder(out, model, quantity)
        scores = aqstore.probe(store, out=run, controls=False, **options).scores
        columns[quantity] = scores[scores["metric"] == metric].set_index(["pool", "layer"])["value"]
    return pd.DataFrame(columns)


def analysed(out: Path) -> pd.DataFrame:
    """Each model's analyses beside their reference values."""
    lines = []
    for number, (model, pool) in enumerate(MODELS.items()):
        run = run_folder(out, model, "r2_same_folds")
        found = aqstore.analyze(run, pool=pool, permutations=0, seeds=0).frame
        for name, (id, quantity, field, most, values) in ANALYSED.items():
            value = found[(found["id"] == id) & (found["quantity"] == quantity)][field].item()
            lines.append((name, model, value, values[number], most))
    table = pd.DataFrame(lines, columns=["quantity", "model", "measured", "expected", "tolerance"])
    return table.assign(within=abs(table["measured"] - table["expected"]) <= table["tolerance"])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--out", type=Path, default=Path("results/aqles"), help="for stores and runs"
    )
    options = parser.parse_args()

    expected = pd.read_csv(options.folder / "expected.csv")
    pools = expected.groupby("model", sort=False)["pool"].unique()
    measured = pd.concat(
        {
            model: measure(model, list(own), options.folder, options.out)
            for model, own in pools.items()
        }
    )
    expected = expected.set_index(["model", "pool", "layer"])
    measured = measured.reindex(expected.index)
    print(measured.join(expected, rsuffix="_expected").round(4).to_string())

    print("\nBest layers")
    for (model, pool), layers in measured.groupby(level=["model", "pool"], sort=False):
        best = (f"{q} {layers[q].max():.3f} (layer {layers[q].idxmax()[2]})" for q in QUANTITIES)
        print(f"  {model}, {pool}: {', '.join(best)}")

    print(f"\nLargest difference in {len(expected)} rows")
    largest = (measured - expected).abs().max(skipna=False)
    met = {quantity: largest[quantity] <= most for quantity, (*_, most) in QUANTITIES.items()}
    for quantity, (*_, most) in QUANTITIES.items():
        verdict = "within" if met[quantity] else "NOT within"
        print(f"  {quantity}: {largest[quantity]:.5f}, {verdict} {most}")

    analyses = analysed(options.out)
    print("\nAnalyses", analyses.round(3).to_string(index=False), sep="\n")
    return 0 if all(met.values()) and analyses["within"].all() else 1


if __name__ == "__main__":
    sys.exit(main())
