"""The command line: parse, call one library function, print."""

from aqstore.cli.commands import main

__all__ = ["main"]
