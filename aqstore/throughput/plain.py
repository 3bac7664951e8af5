"""What researchers write without aqstore, on plain transformers, NumPy and scikit-learn."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from aqstore.probing.ridge import PENALTIES

POOLS = ("mean", "last")


@torch.inference_mode()
def loop(
    model: Any,
    tokenizer: Any,
    texts: Sequence[str],
    order: np.ndarray | None = None,
    batch_size: int = 32,
    pools: Sequence[str] = POOLS,
    **forward: Any,
) -> torch.Tensor:
    """(pool, layer, row, feature), for both pools or for `last` alone. Padding is on the right."""
    config, device = model.config, model.device
    shape = len(pools), config.num_hidden_layers + 1, len(texts), config.hidden_size
    out = torch.empty(shape, dtype=model.dtype, device=device)
    for rows in torch.as_tensor(range(len(texts)) if order is None else order).split(batch_size):
        batch = tokenizer([texts[row] for row in rows.tolist()], padding=True, return_tensors="pt")
        mask, rows = batch.to(device)["attention_mask"], rows.to(device)
        weights = (mask / mask.sum(1, keepdim=True))[:, None].to(model.dtype)
        last = torch.arange(len(rows), device=device), mask.sum(1) - 1
        output = model(batch.input_ids, attention_mask=mask, output_hidden_states=True, **forward)
        for layer, hidden in enumerate(output.hidden_states):
            if "mean" in pools:
                out[0, layer, rows] = (weights @ hidden)[:, 0]
            out[-1, layer, rows] = hidden[last]
    return out.cpu()


def saved(values: torch.Tensor, path: Path) -> torch.Tensor:
    """The same values, once their raw bytes are on the disk."""
    with path.open("wb") as file:
        file.write(values.view(torch.uint8).numpy().data)
        file.flush()
        os.fsync(file.fileno())
    return values


def grid_search(
    layers: Iterable[np.ndarray], y: np.ndarray, groups: np.ndarray, jobs: int | None
) -> list[float]:
    """Each layer's best R² over the penalties of ridge regression, in five grouped folds."""
    pipeline = make_pipeline(StandardScaler(), Ridge())
    search = GridSearchCV(pipeline, {"ridge__alpha": PENALTIES}, cv=GroupKFold(5), n_jobs=jobs)
    with warnings.catch_warnings(action="ignore"):
        return [float(search.fit(x, y, groups=groups).best_score_) for x in layers]
