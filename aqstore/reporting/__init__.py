"""Figures of probe runs, and the pages that show them."""
