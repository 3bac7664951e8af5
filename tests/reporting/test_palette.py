"""The colours as a reader without red or green cones sees them."""

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array
from scipy.spatial.distance import pdist

from aqstore.reporting import palette

# Protanopia and deuteranopia on linear sRGB, from Machado, Oliveira and Fernandes (2009).
SIGHTS = [
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
]
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
APART = 10  # in CIELAB, where about 2 is just noticeable


def nearest(colours, sight):
    linear = to_rgba_array(colours)[:, :3] ** 2.2
    seen = (linear @ np.transpose(sight)).clip(0, 1)
    x, y, z = np.cbrt(seen @ TO_XYZ.T / TO_XYZ.sum(axis=1)).T
    return pdist(np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])).min()


@pytest.mark.parametrize("sight", SIGHTS)
def test_series_tiers_and_the_two_signs_stay_apart(sight):
    signs = colormaps[palette.DIVERGING]([0.0, 0.25, 0.5, 0.75, 1.0])
    for colours in (palette.classes(8), palette.ordered(5), signs):
        assert nearest(colours, sight) > APART
    assert nearest(colormaps["tab10"].colors, sight) < APART  # matplotlib's default would fail
