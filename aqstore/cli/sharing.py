"""The commands that copy stores."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main


@main.command()
@click.argument("store")
@click.argument("destination")
@click.option(
    "--results", multiple=True, metavar="RESULTS", help="Send a probe run along; may repeat."
)
@click.option("--public", is_flag=True, help="Let anyone read the Hub repository.")
@flags.overwrite
def push(**options: Any) -> None:
    """Copy STORE to a folder, a .zip, S3 or the Hub. Run it again to resume.

    DESTINATION is a path, s3://BUCKET/NAME or hf://datasets/OWNER/NAME.
    """
    aqstore.push(**flags.given(options))


@main.command()
@click.argument("source")
@click.argument("out", metavar="[STORE]", required=False)
@flags.layers
@flags.stored_pool
@flags.stored_site
@flags.where
@flags.overwrite
def pull(**options: Any) -> None:
    """Fetch a store, or only a part of it. Run it again to resume.

    SOURCE is a folder, a .zip, or an https://, s3:// or hf:// address. STORE is by default under
    stores/.
    """
    aqstore.pull(**flags.given(options))
