"""Swap activations between clean and corrupted prompts."""
