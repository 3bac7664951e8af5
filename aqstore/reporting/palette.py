"""Colours, as `#rrggbb`, that colour-blind readers can tell apart."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

# Okabe and Ito's, with the pale yellow last and grey in the place of black, which is for marks.
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777", "#f0e442")
INK, MUTED = "#1a1a1a", "#777777"
MARK = "#d7191c"  # for the one thing to find, which also takes a shape of its own
SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"  # matplotlib's names


def ordered(count: int) -> list[str]:
    """For tiers and checkpoints: from dark to light, short of what fades on white."""
    return [to_hex(colormaps[SEQUENTIAL](at)) for at in np.linspace(0, 0.92, count)]


def classes(count: int) -> list[str]:
    """For runs, pools and classes, which have no order. No two are the same."""
    return list(SERIES[:count]) if count <= len(SERIES) else ordered(count)
