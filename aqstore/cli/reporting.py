"""The command that writes a report."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main


@main.command()
@click.argument("results", nargs=-1)
@flags.names
@click.option("--out", metavar="FILE", help="[default: report.html]")
@click.option("--figures", metavar="DIR", help="Also save each figure here, as PDF, PNG and CSV.")
def report(**options: Any) -> None:
    """Write one HTML file that shows RESULTS, by default the newest run, and print its path."""
    click.echo(aqstore.report(**flags.given(options)))
