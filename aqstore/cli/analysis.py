"""The commands that analyse and compare probe runs."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main, show

probed_target = flags.listed("--target", "[default: all probed]")
probed_site = flags.listed("--site", "[default: all probed]")
probed_pool = flags.listed("--pool", "[default: all probed]")
out = click.option("--out", metavar="FOLDER", help="Save the records and tables here.")


@main.command()
@click.argument("results")
@probed_target
@probed_site
@probed_pool
@click.option("--layer", type=int, help="[default: the best]")
@click.option("--corpus", metavar="FILE", help="Texts in which to find each word's contexts.")
@click.option("--stability", is_flag=True, help="Run the model on noisy embeddings.")
@click.option(
    "--model", help="A folder or Hub id. [default: the Hub commit that the store records]"
)
@click.option("--permutations", type=int, help="If the run has none; 0 skips. [default: 200]")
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
@flags.listed("--names", "A label for each run. [default: from their paths]")
@probed_target
@probed_site
@probed_pool
@out
@flags.as_json
def compare(as_json: bool, **options: Any) -> None:
    """Line up the probe runs in RESULTS, and rank those that are alike."""
    from aqstore.cli.analysis_tables import print_comparison

    comparison = aqstore.compare(**flags.given(options))
    show(comparison.records, print_comparison, as_json)
    _say(comparison.remarks)


def _say(remarks: list[str]) -> None:
    from aqstore.console import log

    for remark in remarks:
        log.warning(remark)
