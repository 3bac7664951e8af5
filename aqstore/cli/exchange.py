"""The commands that exchange activations with other tools."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main


@main.command()
@click.argument("store")
@click.option(
    "--out", required=True, metavar="FILE", help="Ends with .safetensors, .npy, .npz or .parquet."
)
@flags.layers
@flags.listed("--pool", "Which pools. [default: all stored but tokens]")
@flags.stored_site
@flags.where
@flags.overwrite
def export(**options: Any) -> None:
    """Write STORE as safetensors, NumPy or Parquet, with its rows."""
    aqstore.export(**flags.given(options))


@main.command("import")
@click.argument("files", nargs=-1, required=True)
@click.option("--labels", metavar="FILE", help="A row for each row of activations, in order.")
@click.option("--out", metavar="STORE", help="[default: stores/FILE.zarr]")
@click.option("--arrays", metavar="NAME", help="Which arrays of the file, such as X or 'resid_*'.")
@flags.listed("--axes", "Such as row,layer,feature. [default: by the number of labels]")
@flags.listed("--layers", "The layers' numbers, such as 1-12. [default: as named, or from 0]")
@click.option("--pool", help="How the tokens were pooled. [default: unknown]")
@click.option("--site", help="Where the activations were read. [default: resid]")
@flags.text_column
@flags.target
@flags.group
@flags.overwrite
def import_(**options: Any) -> None:
    """Make a store from .npy, .npz, .safetensors or .parquet FILES.

    Give one file, or one for each layer. An export needs no options; --layers, --pool and --site
    then choose from it.
    """
    aqstore.from_files(**flags.given(options))
