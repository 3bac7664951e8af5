"""The command that times this machine."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main, show


@main.command()
@flags.model
@flags.dataset
@flags.templates
@flags.text_column
@click.option("--limit", type=int, help="The most rows to use. [default: ten seconds' worth]")
@click.option("--repeats", type=int, help="Times are medians of so many runs. [default: 3]")
@flags.revision
@flags.random_weights
@flags.trust_remote_code
@flags.device
@flags.dtype
@flags.memory
@flags.batching
@flags.as_json
def bench(as_json: bool, **options: Any) -> None:
    """Time this machine on a model.

    It extracts, writes, reads and probes, each beside the plain way to do the same.
    """
    from aqstore.cli.tables import print_bench

    show(aqstore.bench(**flags.given(options)), print_bench, as_json)
