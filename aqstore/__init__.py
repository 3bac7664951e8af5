"""Run a model once, keep its activations, and probe them as often as you like."""

__version__ = "0.1.0"
