"""The command line: parse, call one library function, print."""

# These add their commands.
from aqstore.cli import (  # noqa: F401
    analysis,
    editing,
    exchange,
    exploring,
    interventions,
    probing,
    reporting,
    scoring,
    sharing,
    studies,
    throughput,
)
from aqstore.cli.commands import main

__all__ = ["main"]
