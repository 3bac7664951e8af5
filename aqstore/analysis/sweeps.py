"""One target's probes of one site and pool, with their out-of-fold predictions."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from aqstore.analysis import geometry, prompts
from aqstore.analysis.asymmetry import Words
from aqstore.analysis.samples import Run, Sample, some
from aqstore.analysis.statistics import Undefined
from aqstore.errors import AqstoreError, listing
from aqstore.probing.calibration import chance_columns
from aqstore.probing.metrics import METRICS
from aqstore.store.selection import Names, choose_layers, names

AXES = ("target", "site", "pool")  # what a sweep is known by
CHECKED_ROWS, CONFUSED = 400, 0.75

Record = dict[str, Any]
Cell = tuple[int, int | None]  # a layer, and perhaps one of its heads


class Sweep:
    """`layer` and `head` are those to analyse: by default, the best."""

    def __init__(self, sample: Sample, records: list[Record], layer: int | None) -> None:
        self.sample, self.run, self.records = sample, sample.run, records
        self.site, self.pool = records[0]["site"], records[0]["pool"]
        self.metric = METRICS[sample.used["task"]][0].name
        self.cells = self.cells_among(records)
        self.layers = sorted({at for at, _ in self.cells})
        wanted = choose_layers(layer, self.layers)
        if layer is not None and len(wanted) > 1:
            raise AqstoreError("--layer takes one layer.")
        self.fitted = {c: r["cv_value"] for c, r in self.cells.items() if r["cv_value"] is not None}
        ranked = self.cells_among(records, sample.used.get("ranked_by"))  # as the run marks them
        merits = {
            cell: own["cv_value"] for cell, own in ranked.items() if own["cv_value"] is not None
        }
        self.layer, self.head = max(
            (cell for cell in self.cells if cell[0] in wanted),
            key=lambda cell: merits.get(cell, -np.inf),
        )

    @property
    def key(self) -> Record:
        return {"target": self.sample.target, "site": self.site, "pool": self.pool}

    @property
    def stored_layers(self) -> list[int]:
        (array,) = self.run.store.arrays(self.site, self.pool)
        return list(array.layers)

    def cells_among(self, records: list[Record], metric: str | None = None) -> dict[Cell, Record]:
        """This site and pool's record of each layer and head, on the first test set if any."""
        wanted = self.key | {"metric": metric or self.metric, "test": records[0]["test"]}
        own = (record for record in records if wanted.items() <= record.items())
        return {(record["layer"], record.get("head")): record for record in own}

    def where(self, head: int | None) -> dict[str, Any]:
        return self.key if head is None else self.key | {"head": head}

    def all_outputs(self, layer: int, head: int | None = None) -> np.ndarray:
        """For every training row, a number or a probability for each class."""
        if (layer, head) not in self.fitted:
            raise Undefined(f"layer {layer} has no score: {self.cells[layer, head]['reason']}")
        table = self.run.results.predictions(layer, **self.where(head))
        table, classes = table[: len(self.sample.every)], self.sample.classes
        return table[chance_columns(classes) if classes else "prediction"].to_numpy(float)

    @cached_property
    def outputs(self) -> np.ndarray:
        """The sample's, at the layer to analyse."""
        return self.all_outputs(self.layer, self.head)[self.sample.places]

    @property
    def scores(self) -> pd.Series:
        """R² or accuracy by layer, from cross-validation."""
        if self.head is not None:
            raise Undefined("the run probes heads, and not whole layers")
        return pd.Series([self.fitted.get((at, None)) for at in self.layers], self.layers, float)

    @cached_property
    def by_layer(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The sample's `followed` values (row, layer), and each group's losses (group, layer)."""
        sample, values, losses = self.sample, {}, {}
        groups, truth = sample.every["group"].to_numpy(), sample.encoded(sample.every["truth"])
        for layer in self.scores.dropna().index:
            outputs = self.all_outputs(layer)
            values[layer] = prompts.followed(outputs[sample.places], sample.truth)
            losses[layer] = np.bincount(groups, prompts.losses(outputs, truth))
        return pd.DataFrame(values, sample.rows.index), pd.DataFrame(losses)

    def per_row(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, self.sample.rows.index)

    def word_predictions(self, outputs: np.ndarray) -> pd.Series:
        return self.sample.by_word(self.per_row(outputs))

    def word_errors(self, outputs: np.ndarray) -> pd.Series:
        errors = self.per_row(prompts.errors(outputs, self.sample.truth))
        return self.sample.by_word(errors).rename("error")

    def graded(self, predictions: pd.Series) -> Words:
        """Some or all words' predictions, with their scores and tiers."""
        if self.sample.classes:
            raise Undefined("it needs a regressed target, such as `score`")
        tiers = self.sample.tiers[predictions.index]
        return Words.of(predictions, self.sample.words["truth"], tiers)

    def vectors(self, rows: pd.Index, layer: int, head: int | None = None) -> np.ndarray:
        selection = self.run.store.at(rows.to_numpy())
        return selection.activations(layer, self.pool, self.site, head).compute()

    @cached_property
    def blind_layers(self) -> dict[int, float]:
        """Layers where most rows have the very vector of another prompt with another target
        value, each with that share."""
        if self.run.opened is None:
            return {}
        places = some(len(self.sample.rows), CHECKED_ROWS)
        rows, truth = self.sample.rows.index[places], self.sample.truth[places]
        key, pairs = (self.site, self.pool, rows.to_numpy().tobytes()), self.run.equal_pairs
        if key not in pairs:
            # One prompt may have several rows, as with several ratings. No layer parts those.
            texts = self.run.texts(rows.to_numpy())
            same = np.arange(len(rows)) if texts is None else pd.factorize(texts)[0]
            pairs[key] = {
                at: geometry.equal_pairs(self.vectors(rows, at), same) for at in self.layers
            }
        shares = {at: geometry.confused_share(own, truth) for at, own in pairs[key].items()}
        return {layer: share for layer, share in shares.items() if share > CONFUSED}

    def is_blind(self, layer: int) -> bool | None:
        """Without the store, that is not known."""
        return None if self.run.opened is None else layer in self.blind_layers


def sweeps(
    run: Run,
    target: Names | None = None,
    site: Names | None = None,
    pool: Names | None = None,
    layer: int | None = None,
) -> Iterator[Sweep]:
    """All of a run's, or those named."""
    records = run.results.records
    for axis, given in zip(AXES, (target, site, pool), strict=True):
        probed = names([record[axis] for record in records])
        if absent := [name for name in names(given) if name not in probed]:
            raise AqstoreError(
                f"{run.results.path.name} has no {axis} '{absent[0]}'. It has {listing(probed)}."
            )
        records = [record for record in records if record[axis] in (names(given) or probed)]
    for name, own in groupby(records, lambda record: record["target"]):
        sample, arrays = Sample(run, name), dict[tuple[str, str], list[Record]]()
        for record in own:
            arrays.setdefault((record["site"], record["pool"]), []).append(record)
        yield from (Sweep(sample, found, layer) for found in arrays.values())
