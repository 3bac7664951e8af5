"""Where the activations lie. Vectors are (row, feature)."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from aqstore.analysis.statistics import Undefined

COMPONENTS = 3
SAME_VECTOR, ROUNDING = 1e-4, 5e-6  # relative to the rows' spread, and to their length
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


def equal_pairs(vectors: np.ndarray, prompts: np.ndarray) -> np.ndarray:
    """The rows (pair, 2) of different `prompts` whose vectors are the same but for rounding."""
    # A random projection keeps distances well enough to tell rounding from a real difference.
    random = np.random.default_rng(0)
    sketch = vectors @ random.standard_normal((vectors.shape[1], SKETCH_WIDTH), np.float32)
    spread, size = (np.linalg.norm(own, axis=1).max() for own in (sketch - sketch[0], sketch))
    # One massive feature that all rows share must not hide their differences.
    near = KDTree(sketch).query_pairs(SAME_VECTOR * spread + ROUNDING * size, output_type="ndarray")
    first, second = prompts[near.T]
    return near[first != second]


def confused_share(pairs: np.ndarray, truth: np.ndarray) -> float:
    """The share of rows that are in a pair with another value of the target."""
    first, second = truth[pairs.T]
    confused = pairs[first != second]
    return len(np.unique(confused)) / len(truth)
