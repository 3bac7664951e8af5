"""The commands that join and relabel stores."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main


@main.command()
@click.argument("stores", nargs=-1, required=True)
@click.option("--out", required=True, metavar="STORE", help="The folder of the merged store.")
@click.option("--group", metavar="COLUMN", help="A group whose values mean the same in them all.")
@flags.overwrite
def merge(**options: Any) -> None:
    """Join the rows of STORES of one model and recipe, keeping their groups right."""
    aqstore.merge(**flags.given(options))


@main.command()
@click.argument("store")
@click.argument("file")
@flags.listed("--key", "Columns to join by. [default: the prompts, the word, or the one shared id]")
def label(**options: Any) -> None:
    """Add or replace columns of STORE from FILE, without the model."""
    aqstore.label(**flags.given(options))
