"""The command that times this machine."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main, show


@main.command()
@click.option("--model", required=True, help="A Hugging Face id or a local folder.")
@click.option(
    "--dataset", help="A file, glob, folder, Hub id or bundled set. [default: quality-en]"
)
@click.option("--templates", metavar="FILE", help="Lines with {word}; the data set is a lexicon.")
@click.option("--text-column", metavar="COLUMN", help="The column that holds the prompts.")
@click.option("--limit", type=int, help="Take only so many rows. [default: ten seconds' worth]")
@click.option("--repeats", type=int, help="Times are medians of so many runs. [default: 3]")
@click.option("--revision", help="A branch, tag or commit of the model.")
@click.option("--random-weights", is_flag=True, help="Use the model as it is before training.")
@click.option("--trust-remote-code", is_flag=True, help="Run the Python code that a model brings.")
@flags.device
@click.option("--dtype", help="float32, bfloat16 or float16. [default: float32 on a CPU]")
@click.option(
    "--memory", metavar="SIZE", help="The most to use on the device. [default: what is free]"
)
@click.option("--batching", help="auto, fast (allow more rounding) or alone. [default: auto]")
@flags.as_json
def bench(as_json: bool, **options: Any) -> None:
    """Time extracting, writing, reading and probing here, each beside the plain way to do it."""
    from aqstore.cli.tables import print_bench

    show(aqstore.bench(**flags.given(options)), print_bench, as_json)
