"""The commands that run a whole study, and make its prompts."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main


@main.command()
@click.argument("config")
@click.option("--model", multiple=True, help="Run this and not the config's models; may repeat.")
@click.option("--dataset", help="In place of the config's data set.")
@click.option("--templates", metavar="FILE", help="In place of the config's templates.")
@flags.trust_remote_code
@click.option("--out", metavar="FOLDER", help="[default: the config's, or results/CONFIG]")
def run(**options: Any) -> None:
    """Run the study in the YAML file CONFIG. Steps that are up to date are skipped."""
    from aqstore.cli.study_table import print_study
    from aqstore.workflows.running import UnfinishedError

    try:
        print_study(aqstore.run(**flags.given(options)))
    except UnfinishedError as error:
        print_study(error.study)
        raise


@main.command()
@click.option("--facts", metavar="FILE", help="Columns kind, subject, answers. [default: bundled]")
@click.option("--frames", metavar="FILE", help="Columns kind, foil, frame. [default: bundled]")
@click.option("--seed", type=int, help="Picks which subjects fit their frame. [default: 0]")
@click.option("--out", required=True, metavar="FILE", help="A new CSV file.")
def pairs(**options: Any) -> None:
    """Make twin questions, one answerable and one impossible, from facts and frames."""
    aqstore.matched_pairs(**flags.given(options))
