"""What the explorer knows: each probe's stored geometry, and its answers to typed text."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

from huggingface_hub import constants as hub
from huggingface_hub.errors import LocalEntryNotFoundError

from aqstore.analysis.samples import Run
from aqstore.analysis.sweeps import AXES, Sweep, sweeps
from aqstore.errors import AqstoreError
from aqstore.interventions.scoring import Answer, Scorer
from aqstore.reporting.space import Space

ROOM = 256  # tokens of a prompt, for which a model's placement leaves memory


@dataclass(frozen=True)
class Choice:
    """One target's probes of one site and pool, in the run of this `name`."""

    name: str
    run: Run
    target: str
    site: str
    pool: str

    @property
    def label(self) -> str:
        model = self.run.store.manifest.provenance.model or "no model"
        return f"{model}: {self.target} from {self.site}, {self.pool} pool ({self.name})"

    @cached_property
    def sweep(self) -> Sweep:
        return next(sweeps(self.run, [self.target], [self.site], [self.pool]))

    @cached_property
    def space(self) -> Space:
        return Space.of(self.sweep)


def _choices(name: str, run: Run) -> Iterator[Choice]:
    """First the site and pool that the run's headline chose on all its rows."""
    chosen = [own for own in run.results.findings.get("chosen", []) if own["fold"] < 0]
    keys = (tuple(own[axis] for axis in AXES) for own in [*chosen, *run.results.records])
    return (Choice(name, run, *key) for key in dict.fromkeys(keys))


class Answers:
    """It holds one run's model at a time. `options` are each run's, as `store_model` takes them."""

    def __init__(self, runs: Mapping[str, Run], options: Mapping[str, Sequence[object]]) -> None:
        self.choices = [own for name, run in runs.items() for own in _choices(name, run)]
        self._options, self._held = options, ExitStack()
        self._loaded: dict[str, Scorer] = {}
        self._thread = ThreadPoolExecutor(1)  # torch's current device belongs to a thread

    def is_loaded(self, choice: Choice) -> bool:
        return choice.name in self._loaded

    def takes_words(self, choice: Choice) -> bool:
        """Load the model, and tell whether the run has templates for a word."""
        return self._thread.submit(lambda: bool(self._scorer(choice).templates)).result()

    def answer(self, choice: Choice, text: str, prompt: bool, span: str | None) -> Answer:
        only = choice.sweep.key
        work = self._thread.submit(lambda: self._scorer(choice).answer(text, prompt, span, **only))
        return work.result()

    def close(self) -> None:
        self._thread.submit(self._unload).result()
        self._thread.shutdown()

    def _unload(self) -> None:
        self._loaded.clear()
        self._held.close()

    def _scorer(self, choice: Choice) -> Scorer:
        if not self.is_loaded(choice):
            self._unload()
            scorer = Scorer(choice.run.results, *self._options[choice.name])
            self._held.enter_context(closing(scorer))
            with _from_the_cache():
                scorer.load(ROOM)
            self._loaded[choice.name] = scorer
        return self._loaded[choice.name]


@contextmanager
def _from_the_cache() -> Iterator[None]:
    """Otherwise the Hub is told of each model that is loaded, even one that is on disk."""
    before, hub.HF_HUB_OFFLINE = hub.HF_HUB_OFFLINE, True
    try:
        yield
    except AqstoreError as error:
        if isinstance(error.__cause__, LocalEntryNotFoundError):
            raise AqstoreError(
                "The model is not on this machine, and the explorer downloads nothing. Fetch it "
                "with one `aqstore score RESULTS TEXT`, or give its folder with --model."
            ) from error
        raise
    finally:
        hub.HF_HUB_OFFLINE = before
