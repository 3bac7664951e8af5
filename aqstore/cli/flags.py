"""The flags that mean the same in every command."""

from collections.abc import Callable
from typing import Any

import click


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Flags that were left out take the library's defaults, which are thus stated once."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def listed(flag: str, help: str) -> Any:
    """A comma-separated list. Given twice, the flag adds to it."""
    return click.option(
        flag, multiple=True, metavar="A,B", callback=lambda _, __, v: ",".join(v) or None, help=help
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
stored_pool = listed("--pool", "[default: all stored]")
stored_site = listed("--site", "[default: all stored]")
device = click.option("--device", help="Such as cpu or cuda:1. [default: a GPU if there is one]")
store_model = together(
    click.option(
        "--model", help="A folder or Hub id. [default: the Hub commit that the store records]"
    ),
    click.option(
        "--trust-remote-code", is_flag=True, help="Run the Python code that --model brings."
    ),
    device,
    click.option(
        "--memory", metavar="SIZE", help="The most to use on the device. [default: what is free]"
    ),
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the store, or export, that is there."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
