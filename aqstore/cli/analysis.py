"""The commands that analyse and compare probe runs."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main, show

probed_target = flags.listed("--target", "Which targets. [default: all probed]")
probed_site = flags.listed("--site", "Which sites. [default: all probed]")
probed_pool = flags.listed("--pool", "Which pools. [default: all probed]")
out = click.option("--out", metavar="FOLDER", help="Save the records and tables here.")


@main.command()
@click.argument("results")
@probed_target
@probed_site
@probed_pool
@click.option("--layer", type=int, help="The one layer to look into. [default: the best]")
@click.option("--corpus", metavar="FILE", help="Texts in which to find each word's contexts.")
@click.option("--stability", is_flag=True, help="Run the model on noisy embeddings.")
@flags.store_model
@click.option(
    "--permutations",
    type=int,
    metavar="N",
    help="Shuffles of the labels, if the run has none; 0 skips. [default: 200]",
)
@click.option("--seeds", type=int, help="Random fold assignments; 0 skips. [default: 5]")
@out
@flags.as_json
def analyze(as_json: bool, **options: Any) -> None:
    """Measure what the probes in RESULTS found: depth, tiers, geometry, errors and failures."""
    from aqstore.cli.analysis_tables import print_analysis

    analysis = aqstore.analyze(**flags.given(options))
    show(analysis.records, print_analysis, as_json)
    _say(analysis.remarks)


@main.command()
@click.argument("results", nargs=-1, required=True)
@flags.names
@probed_target
@probed_site
@probed_pool
@out
@flags.as_json
def compare(as_json: bool, **options: Any) -> None:
    """Line up the probe runs in RESULTS, and rank those that are alike."""
    from aqstore.cli.comparison_tables import print_comparison

    comparison = aqstore.compare(**flags.given(options))
    show(comparison.records, print_comparison, as_json)
    _say(comparison.remarks)


def _say(remarks: list[str]) -> None:
    from aqstore.console import log

    for remark in remarks:
        log.warning(remark)
