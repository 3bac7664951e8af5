"""Where the activations lie. Vectors are (row, feature)."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from aqstore.analysis.statistics import Undefined

COMPONENTS = 3
SAME_VECTOR = 1e-4  # a relative distance, as for "the same values" in float32
SKETCH_WIDTH = 8


def silhouette(vectors: np.ndarray, labels: pd.Series) -> float:
    """By cosine distance."""
    from sklearn.metrics import silhouette_score  # scikit-learn is slow to import

    codes = pd.factorize(labels)[0]
    if not 1 < codes.max() + 1 < (known := codes >= 0).sum():
        raise Undefined(f"it needs several values of `{labels.name}`, with several rows each")
    return float(silhouette_score(vectors[known], codes[known], metric="cosine"))


def principal_components(vectors: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Each row's `pc1` to `pc3`, and each component's share of the variance."""
    from sklearn.decomposition import PCA

    if not np.ptp(vectors, axis=0).any():
        raise Undefined("the activations do not vary")
    solver = "arpack" if min(vectors.shape) > COMPONENTS else "full"
    pca = PCA(min(COMPONENTS, *vectors.shape), svd_solver=solver, random_state=0)
    coordinates = pd.DataFrame(pca.fit_transform(vectors))
    return coordinates.rename(columns=lambda n: f"pc{n + 1}"), pca.explained_variance_ratio_


def confused_share(vectors: np.ndarray, truth: np.ndarray) -> float:
    """The share of rows that have the same vector as some row with another target value."""
    # A random projection keeps distances well enough to tell rounding from a real difference.
    random = np.random.default_rng(0)
    sketch = vectors @ random.standard_normal((vectors.shape[1], SKETCH_WIDTH), np.float32)
    radius = SAME_VECTOR * np.linalg.norm(sketch - sketch.mean(axis=0), axis=1).max()
    radius += 1e-6 * np.linalg.norm(sketch, axis=1).max()
    pairs = KDTree(sketch).query_pairs(radius, output_type="ndarray")
    return len(np.unique(pairs[truth[pairs[:, 0]] != truth[pairs[:, 1]]])) / len(truth)
