"""The on-disk format: write, read and verify. docs/format.md is its specification."""
