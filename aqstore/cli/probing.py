"""The command that probes a store."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main, show


@main.command()
@click.argument("store", required=False)
@flags.target
@flags.group
@flags.where
@flags.stored_pool
@flags.stored_site
@flags.layers
@click.option("--per-head", is_flag=True, help="Probe each attention head of the site `heads`.")
@click.option("--task", help="regress or classify. [default: by the target's values]")
@click.option("--probe", help="linear, means (their difference) or mlp. [default: linear]")
@flags.listed("--alphas", "Ridge penalties to choose from.")
@flags.listed("--c", "Logistic regression's C, or several to choose from. [default: 1]", "--C")
@click.option("--select", help="nested, or same-folds, which reads high. [default: nested]")
@click.option("--folds", help="A number, or loo to leave one group out. [default: 5]")
@click.option("--seed", type=int, help="Deal the groups to the folds at random.")
@click.option("--ignore-groups", is_flag=True, help="Split pairs and groups, which biases scores.")
@click.option("--train", multiple=True, metavar="COLUMN=A,B", help="Train on these rows only.")
@click.option("--test", multiple=True, metavar="COLUMN=A,B|STORE", help="A test set; may repeat.")
@click.option("--force", is_flag=True, help="Test on a store of another model or revision.")
@click.option("--by", metavar="COLUMN", help="Also score each of its values' rows.")
@click.option(
    "--transfer", metavar="COLUMN", help="Also train on each of its values, and test on each."
)
@click.option(
    "--controls/--no-controls", default=True, help="Baselines, intervals and the headline score."
)
@click.option(
    "--permutations", type=int, metavar="N", help="Test against so many shuffles of the labels."
)
@click.option("--memory", metavar="SIZE", help="The most to use in each process. [default: 4GB]")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster. [default: threads]")
@flags.device
@click.option("--out", metavar="RESULTS", help="[default: a folder under results/]")
@flags.as_json
def probe(as_json: bool, **options: Any) -> None:
    """Score a probe on each layer of STORE, by default the newest."""
    from aqstore.cli.scores import print_scores

    results = aqstore.probe(**flags.given(options))
    show(results.records, lambda _: print_scores(results), as_json)
