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
@click.option("--task", help="regress or classify. [default: by the target's values]")
@flags.listed("--alphas", "Ridge penalties to choose from.")
@click.option("--select", help="nested, or same-folds, which reads high. [default: nested]")
@click.option("--folds", help="A number, or loo to leave one group out. [default: 5]")
@click.option("--train", multiple=True, metavar="COLUMN=A,B", help="Train on these rows only.")
@click.option("--test", multiple=True, metavar="COLUMN=A,B|STORE", help="A test set; may repeat.")
@click.option("--controls/--no-controls", default=True, help="Show chance beside the scores.")
@click.option("--memory", metavar="SIZE", help="For each process. [default: 4GB]")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster. [default: threads]")
@flags.device
@click.option("--out", metavar="RESULTS", help="[default: a folder under results/]")
@flags.as_json
def probe(as_json: bool, **options: Any) -> None:
    """Score a linear probe on each layer of STORE, by default the newest."""
    from aqstore.cli.tables import print_scores

    show(aqstore.probe(**flags.given(options)).records, print_scores, as_json)
