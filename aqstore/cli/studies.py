"""The commands that run a whole study, and make its prompts."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main


@main.command()
@click.option("--facts", metavar="FILE", help="Columns kind, subject, answers. [default: bundled]")
@click.option("--frames", metavar="FILE", help="Columns kind, foil, frame. [default: bundled]")
@click.option("--seed", type=int, help="Picks which subjects fit their frame. [default: 0]")
@click.option("--out", required=True, metavar="FILE", help="A new CSV file.")
def pairs(**options: Any) -> None:
    """Make twin questions, one answerable and one impossible, from facts and frames."""
    aqstore.matched_pairs(**flags.given(options))
