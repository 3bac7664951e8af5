"""The flags that mean the same in every command."""

from collections.abc import Callable
from typing import Any

import click


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Flags that were left out take the library's defaults, which are thus stated once."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def listed(flag: str, help: str, *aliases: str) -> Any:
    """A comma-separated list. Given twice, the flag adds to it."""
    return click.option(
        flag,
        *aliases,
        multiple=True,
        metavar="A,B",
        callback=lambda _, __, v: ",".join(v) or None,
        help=help,
    )


def together(*options: Callable) -> Callable:
    def add(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return add


target = listed("--target", "Columns to predict. [default: score, tier, label]")
group = click.option(
    "--group", metavar="COLUMN", help="Rows that share a fold. [default: word_id, pair_id or group]"
)
layers = listed("--layers", "Such as 0,4-8. Layer 0 enters the first block. [default: all]")
where = click.option(
    "--where", multiple=True, metavar="COLUMN=A,B", help="Keep these rows; != drops them."
)
stored_pool = listed("--pool", "Which pools. [default: all stored]")
stored_site = listed("--site", "Which sites. [default: all stored]")
names = listed("--names", "A label for each run. [default: from their paths]")
templates = click.option(
    "--templates", metavar="FILE", help="Lines with {word}; the data set is a lexicon."
)
text_column = click.option(
    "--text-column", metavar="COLUMN", help="The column that holds the prompts."
)
chat = click.option(
    "--chat", is_flag=True, help="Make each prompt a user's turn in the chat template."
)
model = click.option("--model", required=True, help="A folder or Hub id.")
dataset = click.option(
    "--dataset", help="A file, glob, folder, Hub id or bundled set. [default: quality-en]"
)
random_weights = click.option(
    "--random-weights", is_flag=True, help="Use the model as it is before training."
)
batching = click.option(
    "--batching", help="auto, fast (allow more rounding) or alone. [default: auto]"
)
revision = click.option("--revision", help="A branch, tag or commit of the model.")
trust_remote_code = click.option(
    "--trust-remote-code",
    flag_value=True,
    default=None,
    help="Run the Python code that the model brings.",
)
device = click.option("--device", help="Such as cpu or cuda:1. [default: a GPU if there is one]")
dtype = click.option("--dtype", help="float32, bfloat16 or float16. [default: float32 on a CPU]")
memory = click.option(
    "--memory", metavar="SIZE", help="The most to use on the device. [default: what is free]"
)
store_model = together(
    click.option(
        "--model", help="A folder or Hub id. [default: the Hub commit that the store records]"
    ),
    trust_remote_code,
    device,
    memory,
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the store, or export, that is there."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
