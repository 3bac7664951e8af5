"""Put both halves' prompts through the model, whole or ablated."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from aqstore.errors import AqstoreError
from aqstore.interventions.ablation.ablations import Fills
from aqstore.interventions.ablation.halves import Halves
from aqstore.interventions.ablation.judging import Outcome
from aqstore.interventions.readouts import losses
from aqstore.interventions.stored_probe import Tensors
from aqstore.interventions.subject import Subject
from aqstore.models.runner import Edit, Runner
from aqstore.models.sites import Tap, Taps
from aqstore.models.tokens import Tokens
from aqstore.probing.probes import apply

KEPT_VALUES = 2**25  # of the tokens whose last layer waits for the head
ROUNDING = 1e-5  # of a feature's size: what summing equal values in float32 may leave


@dataclass(frozen=True)
class Passes:
    halves: Halves
    subject: Subject
    training: Tokens
    held_out: Tokens

    @cached_property
    def frozen(self) -> Tensors:
        """The probe of the intact model."""
        probe = self.halves.probe
        values = _settled(self.halves.stored(*probe.key))
        if not np.ptp(values[:, probe.features], axis=0).any():
            raise AqstoreError(
                f"Every prompt is the same to {probe}, so it has nothing to lose. Give another "
                "--pool or --probe-layer."
            )
        return self.halves.fitted(values)

    @property
    def taps(self) -> Taps:
        return self.halves.probe.taps(self.subject.engine.model)

    def means(self, runner: Runner, taps: Taps) -> Fills:
        """Over the training prompts, of each prompt's mean over its tokens."""
        arrays = self.halves.probe.store.arrays()
        stored = {(own.site, n) for own in arrays if own.pool == "mean" for n in own.layers}
        if taps.keys() <= stored:
            means = {
                (site, n): self.halves.stored(site, "mean", n).mean(0, float) for site, n in taps
            }
            return {point: torch.tensor(own).float() for point, own in means.items()}
        sums = dict.fromkeys(taps, torch.zeros(1))
        for rows in self.training.runs(2**12):  # as a store with that site would have them
            found = replace(runner, taps=taps, pools=["mean"]).gather(self.training.take(rows))
            sums = {at: own + found[at[0], "mean", at[1]].sum(0) for at, own in sums.items()}
        return {point: own / len(self.training.ids) for point, own in sums.items()}

    def outcome(self, runner: Runner, edit: Edit | None = None, blind: bool = False) -> Outcome:
        """If `blind`, whatever still varies in the frozen probe's input is rounding."""
        probe = self.halves.probe
        runner = replace(runner, taps=self.taps, pools=[probe.key[1]])
        refitted = self.frozen
        if edit:
            values = runner.gather(self.training, edit=edit)[probe.key]
            refitted = self.halves.fitted(_settled(values.numpy()))
        values, lost = self._held_out(runner, edit)
        # BLAS rounds a row by its place in the matrix, and equal vectors must tie.
        distinct, places = np.unique(
            _settled(values.numpy())[:, probe.features], axis=0, return_inverse=True
        )
        frozen, again = (
            apply(own, distinct, bool(probe.sample.classes))[places]
            for own in (self.frozen, refitted)
        )
        return Outcome(np.full_like(frozen, frozen.mean(axis=0)) if blind else frozen, again, lost)

    def _held_out(
        self, runner: Runner, edit: Edit | None
    ) -> tuple[torch.Tensor, np.ndarray | None]:
        subject, key = self.subject, self.halves.probe.key
        if subject.whole is None:
            return runner.gather(self.held_out, edit=edit)[key], None
        taps = {**runner.taps, subject.final: Tap("")}
        runner, values, lost = replace(runner, taps=taps, pools=[key[1], "tokens"]), [], []
        width = max(subject.engine.model.config.hidden_size, self.halves.probe.array.width)
        for tokens in map(self.held_out.take, self.held_out.runs(KEPT_VALUES // width)):
            found = runner.gather(tokens, edit=edit)
            values.append(found[key])
            lost.append(
                losses(subject, tokens, found[subject.final[0], "tokens", subject.final[1]])
            )
        return torch.cat(values), np.concatenate(lost)


def _settled(values: np.ndarray) -> np.ndarray:
    """With one value in each feature that varies by rounding alone.

    A mean's rounding follows the prompt's length, which ranks and z-scores would take for signal.
    """
    if not np.isfinite(values).all():
        raise AqstoreError("The ablated activations are not finite. Use a store made in float32.")
    return np.where(np.ptp(values, axis=0) <= ROUNDING * np.abs(values[0]), values[0], values)
