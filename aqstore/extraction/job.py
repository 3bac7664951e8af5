"""`extract`: from a model and prompts to a finished store."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from aqstore.console import byte_size, log, progress
from aqstore.errors import AqstoreError, row_numbers
from aqstore.extraction.options import Options, taking
from aqstore.extraction.pipeline import run_segments
from aqstore.extraction.plan import Plan
from aqstore.extraction.ranks import Ranks, joined
from aqstore.extraction.reading import SegmentInput
from aqstore.models import devices, loading, survey
from aqstore.models.runner import Runner
from aqstore.models.self_check import fastest_runner
from aqstore.store import appending
from aqstore.store.layout import explaining_full_disk
from aqstore.store.manifest import Manifest
from aqstore.store.overlap import held_rows
from aqstore.store.reader import Store, open_store
from aqstore.store.repairing import labelled_rows
from aqstore.store.replacing import claiming, incoming, incoming_folder
from aqstore.store.segment_writer import OtherRowsError
from aqstore.store.writer import Draft, drafting, existing_manifest, require_recipe

REPLACEMENT = "extract"  # names the folder in which --overwrite makes the new store


@taking(Options)
def extract(options: Options) -> Store:
    """Run prompts through a model and store their activations. The same call again resumes.

    `model` is a Hub id, a folder, or a loaded model with its `tokenizer`. `dataset` is a bundled
    name, a file, a glob, a folder, a Hub id, a DataFrame, a `datasets` object or a list of texts.
    The other arguments are the flags of `aqstore extract`.
    """
    with joined(options.ranks) as ranks:
        with ExitStack() as closing:
            job = Job(options, ranks, closing)
            if options.append and job.stored and job.stored.finished:
                job.append(job.stored)
            elif options.overwrite and any(ranks.gather(job.exists)):
                job.overwrite()
            else:
                job.fill(job.folder)
        ranks.gather()  # the leader has finished the store
        log.info("Store: %s", job.folder)
    return open_store(job.folder)


class Job(Plan):
    def __init__(self, options: Options, ranks: Ranks, closing: ExitStack) -> None:
        self.closing = closing  # holds the store's lock, and the devices once the model is loaded
        super().__init__(options, ranks)

    def _take(self, folder: Path) -> None:
        """The leader locks it now, as reading the prompts and the model may take many minutes."""
        super()._take(folder)
        self.closing.enter_context((claiming if self.ranks.leads else explaining_full_disk)(folder))

    @cached_property
    def runner(self) -> Runner:
        """Loaded on first need: a refusal or a finished store needs no weights."""
        log.info("%s is %s.", self.checkpoint.name, self.placement)
        self.closing.enter_context(devices.using(self.placement.devices, self.cap))
        engine = loading.load(self.checkpoint, self.depth, self.placement)
        return Runner(engine, "alone", self.taps, self.options.pools)

    def append(self, stored: Manifest) -> None:
        """Extract into a store of the new rows alone, which can be resumed, and then join it on."""
        folder, source = self.folder, self.source
        columns = source.known.table.column_names
        generated = appending.generated_ids(stored, columns, source.templates)
        held = held_rows(folder, source.tables, generated)
        if more := next(source.tables(held), None) is not None:
            source.drop(held)
        appending.require_appendable(folder, stored, self.recipe, columns, source.known.text_column)
        if held:
            log.info(f"{folder} has {'the first' if more else 'all'} {held:,} rows already.")
        if not more:
            return
        staged = appending.staging(folder)
        left = existing_manifest(staged)
        if left and left.recipe and any(left.recipe.differences(self.recipe)):
            raise appending.unfinished_append(folder)
        self.fill(staged)
        if self.ranks.leads:
            appending.append(folder, staged, source.templates)

    def overwrite(self) -> None:
        """Make the new store inside the old one, which stays whole until the new one is."""
        if self._resumes(self.folder, finished=False) and self._filled(self.folder):
            return  # this command began that store too
        staged, leads = incoming_folder(self.folder, REPLACEMENT), self.ranks.leads
        if leads:
            self.closing.enter_context(incoming(self.folder, REPLACEMENT))
        if not (self._resumes(staged) and self._filled(staged)):
            if leads:
                shutil.rmtree(staged)
            self.ranks.gather()
            self.fill(staged)

    def _resumes(self, folder: Path, finished: bool = True) -> bool:
        """Whether `folder` holds this job's work alone. The leader's answer goes for all ranks."""
        recipe, own = self.recipe, False
        with suppress(AqstoreError):  # there is no store, or no telling what it is
            if self.ranks.leads and (found := Manifest.load(folder)).recipe:
                added = found.appended or found.labels or found.sources
                own = not (added or any(found.recipe.differences(recipe)))
                own = own and (finished or not found.finished)
        return self.ranks.gather(own)[0]

    def _filled(self, folder: Path) -> bool:
        """False if it was begun from another stream, which every rank finds out for itself."""
        try:
            self.fill(folder)
        except OtherRowsError:
            self.ranks.gather()
            return False
        return True

    def fill(self, folder: Path) -> None:
        """Start, resume or repair the store at `folder`, and finish it."""
        with self._draft(folder) as draft:
            if done := sum(segment.rows for segment in draft.whole.values()):
                log.info(f"{done:,} rows are already stored.")
            self._compute(draft, done)
            lengths = set(self.ranks.gather(self.source.rows))  # every rank has written its share
            if len(lengths) > 1:
                raise AqstoreError("The ranks read streams of different lengths. Give them one.")
            draft.close_stream(lengths.pop())

    @contextmanager
    def _draft(self, folder: Path) -> Iterator[Draft]:
        """The leader's view of the store, which it owns until every rank is done."""
        recipe = self.recipe  # first, as a quantised model may repack its weights when it runs
        if stored := existing_manifest(folder):
            require_recipe(folder, stored, recipe)
        plan = stored or self.manifest(survey.widths(self.runner), recipe)
        remembered = {"targets": self.targets or plan.targets, "group": self.group or plan.group}
        plan = plan.model_copy(update=remembered | {"recipe": recipe})
        if len(set(self.ranks.gather((folder, recipe.model_dump_json())))) > 1:
            raise AqstoreError(
                "The ranks differ in --out, model, prompts or dtype. Give them all the same, with "
                "--dtype if their GPUs differ. In Python, `ranks=False` lets each work alone."
            )
        if not self.ranks.leads:
            yield self.ranks.gather()[0]
            return
        tokens_per_row = self.source.census.mean if plan.ragged else 0
        with drafting(folder, plan, tokens_per_row, shared=self.ranks.count > 1) as draft:
            self.ranks.gather(draft)
            yield draft

    def _within_cap(self, segment: SegmentInput) -> SegmentInput:
        """The placement is for the prompts that were known, and a stream may bring longer ones."""
        engine, lengths = self.runner.engine, segment.tokens.lengths
        needed = engine.placement.weights + engine.costs.bytes(1, longest := int(lengths.max()))
        if self.cap and needed > self.cap and longest > self.source.census.longest:
            row = row_numbers([segment.first_row + int(lengths.argmax())])
            raise AqstoreError(
                f"In {row}, {longest:,} tokens need {byte_size(needed)}, and --memory allows "
                f"{byte_size(self.cap)}. Raise --memory: what is stored so far is kept."
            )
        return segment

    def _compute(self, draft: Draft, done: int) -> None:
        source, count = self.source, self.ranks.count
        segments = (
            replace(self._within_cap(segment), kept=labelled_rows(draft.manifest, segment.number))
            for segment in source.share(draft, self.ranks)
        )
        if (first := next(segments, None)) is None:
            return
        if cut := source.census.truncated_rows:
            log.info(f"Truncating {cut:,} of {len(source.known):,} prompts to the model's context.")
        total = source.rows or (source.expected_rows if self.options.limit else None)
        left = source.expected_rows and max(0, source.expected_rows - done) // count
        action = "Extracting" if count == 1 else f"Extracting, as rank 0 of {count} reckons"
        with (
            fastest_runner(self.runner, self.options.batching, self.compiles(left)) as runner,
            progress(action, total, "rows", done) as bar,
        ):

            def advance(rows: float) -> None:
                reckoned = done + round(rows * count)
                bar.update(min(reckoned, total or reckoned) - bar.n)

            run_segments(runner, chain([first], segments), draft.folder, draft.manifest, advance)
