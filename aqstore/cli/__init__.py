"""The command line: parse, call one library function, print."""

# These add their commands.
from aqstore.cli import analysis, editing, exchange, exploring, probing, scoring, sharing, studies  # noqa: F401
from aqstore.cli.commands import main

__all__ = ["main"]
