"""The one probe of a run that an intervention reads, or takes its direction from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from aqstore.analysis.samples import Run, Sample
from aqstore.analysis.sweeps import Sweep, sweeps
from aqstore.errors import AqstoreError, listing
from aqstore.models import sites
from aqstore.models.runner import Key
from aqstore.models.sites import Point
from aqstore.probing.results import Results, open_results
from aqstore.store.manifest import TOKEN_POOL, Array
from aqstore.store.reader import Store
from aqstore.store.selection import head_features

Tensors = Mapping[str, np.ndarray]


def rerunnable(results: str | PathLike[str] | Results) -> Run:
    """A run whose probes can read what its store's model computes anew."""
    run = Run.of(open_results(results))
    name = run.results.path.name
    if run.trouble:
        raise AqstoreError(f"Cannot run the model of {name}: {run.trouble}.")
    if run.results.records[0]["pool"] == TOKEN_POOL:
        raise AqstoreError(f"The probes of {name} are of single tokens. Probe another --pool.")
    return run


@dataclass(frozen=True)
class StoredProbe:
    sweep: Sweep

    @classmethod
    def of(
        cls,
        results: str | PathLike[str] | Results,
        target: str | None,
        site: str | None,
        pool: str | None,
        layer: int | None,
    ) -> "StoredProbe":
        """By default, the first target's best."""
        run = rerunnable(results)
        name = run.results.path.name
        found = list(sweeps(run, [target or run.results.records[0]["target"]], site, pool, layer))
        if not (fitted := [each for each in found if (each.layer, each.head) in each.fitted]):
            raise AqstoreError(f"No such fit of {name} gave a score, so it has no probe to use.")
        return cls(max(fitted, key=lambda each: each.fitted[each.layer, each.head]))

    def __str__(self) -> str:
        sweep = self.sweep
        head = "" if sweep.head is None else f", head {sweep.head}"
        place = f"{sweep.site}, {sweep.pool} pool, layer {sweep.layer}{head}"
        return f"the probe of {self.sample.target} ({place})"

    @property
    def results(self) -> Results:
        return self.sweep.run.results

    @property
    def store(self) -> Store:
        return self.sweep.run.store

    @property
    def sample(self) -> Sample:
        return self.sweep.sample

    @property
    def point(self) -> Point:
        return self.sweep.site, self.sweep.layer

    @property
    def key(self) -> Key:
        return self.sweep.site, self.sweep.pool, self.sweep.layer

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that choose it."""
        site, pool, layer = self.key
        return {
            "target": self.sample.target,
            "pool": pool,
            "probe_site": site,
            "probe_layer": layer,
        }

    @cached_property
    def array(self) -> Array:
        """The store's, with just the probe's layer."""
        (array,) = self.store.arrays(self.sweep.site, self.sweep.pool)
        return array.model_copy(update={"layers": (self.sweep.layer,)})

    @property
    def features(self) -> slice:
        head = self.sweep.head
        return slice(None) if head is None else head_features(self.array, head)

    @cached_property
    def tensors(self) -> Tensors:
        return self.results.probe(self.sweep.layer, **self.sweep.where(self.sweep.head))

    def taps(self, model: PreTrainedModel) -> sites.Taps:
        return sites.choose_taps(model, [self.sweep.site], [self.sweep.layer])

    def slopes(self, tensors: Tensors) -> np.ndarray:
        """(output, feature): what each output gains for a unit of the model's own activations."""
        if "hidden_coef" in tensors:
            raise AqstoreError("An MLP has no direction. Use a run with --probe linear or means.")
        slopes = np.zeros((len(tensors["coef"]), self.array.width))
        slopes[:, self.features] = tensors["coef"] / tensors["scale"]
        return slopes

    def class_number(self, given: object) -> int:
        spelt = [str(own).lower() for own in self.sample.classes]
        if given in self.sample.classes:
            return self.sample.classes.index(given)
        if (name := str(given).strip().lower()) not in spelt:
            raise AqstoreError(
                f"{given!r} is no class of {self}. Its classes are {listing(self.sample.classes)}."
            )
        return spelt.index(name)
