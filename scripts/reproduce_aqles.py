"""Run the AQLES study's three models and compare every layer with reference values.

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
        scores = aqstore.probe(store, out=out / f"{name}-{quantity}", **options).scores
        columns[quantity] = scores[scores["metric"] == metric].set_index(["pool", "layer"])["value"]
    return pd.DataFrame(columns)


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
    return 0 if all(met.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
