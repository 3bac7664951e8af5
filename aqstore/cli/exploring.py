"""The command that serves the explorer."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main


@main.command()
@click.argument("results", nargs=-1, required=True)
@flags.names
@click.option("--port", type=int, help="On 127.0.0.1. [default: any that is free]")
@click.option(
    "--model",
    multiple=True,
    help="A folder or Hub id, once or once for each run. [default: what the store records]",
)
@flags.trust_remote_code
@flags.device
@flags.memory
def explore(**options: Any) -> None:
    """Serve a page that puts typed text through the probes of RESULTS. Ctrl-C ends it."""
    aqstore.explore(**flags.given(options)).wait()
