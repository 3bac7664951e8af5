"""The command line: parse, call one library function, print."""

from aqstore.cli import editing, exchange, sharing  # noqa: F401  (they add their commands)
from aqstore.cli.commands import main

__all__ = ["main"]
