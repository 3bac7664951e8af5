"""`explore`: a page on this machine that puts typed text through the probes of some runs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from threading import Event
from typing import TYPE_CHECKING, Any, Self

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.store.selection import Names
from aqstore.workflows.named_runs import Given, listed, named_runs

if TYPE_CHECKING:
    import torch

    from aqstore.interventions.store_model import Model


@dataclass(frozen=True)
class Explorer:
    """A running explorer. It serves `url` until it is closed, or Python ends."""

    url: str
    _held: ExitStack

    def wait(self) -> None:
        """Until Ctrl-C."""
        try:
            Event().wait()
        except KeyboardInterrupt:
            self.close()

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def explore(
    results: Given | Iterable[Given],
    *,
    names: Names | None = None,
    port: int = 0,
    model: "Model | Sequence[Model] | None" = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: "str | torch.device | None" = None,
    memory: int | str | None = None,
) -> Explorer:
    """Serve the explorer on 127.0.0.1, by default at any free `port`, and return at once.

    A `model` that is not on the Hub must be given: one for all the runs, or a list with one for
    each. `names` label the runs, as in `compare`.
    """
    if not find_spec("gradio"):
        raise AqstoreError(
            'The explorer needs Gradio. In your clone of aqstore, run: pip install ".[explore]"'
        )
    runs = named_runs(listed(results, "explore"), names)
    for name, run in runs.items():
        if run.trouble:
            raise AqstoreError(f"{name} cannot be explored: {run.trouble}.")
    models = list(model) if isinstance(model, list | tuple) else [model]
    if len(models) not in (1, len(runs)):
        raise AqstoreError(f"Give --model once, or once for each of the {len(runs)} runs.")
    models *= len(runs) // len(models)
    options = [(own, tokenizer, trust_remote_code, device, memory) for own in models]

    with ExitStack() as held, _without_gradio_settings():
        from aqstore.workflows import explorer_page, loopback
        from aqstore.workflows.explorer_answers import Answers

        listener = held.enter_context(loopback.listening(port))
        held.callback((answers := Answers(runs, dict(zip(runs, options, strict=True)))).close)
        app = explorer_page.app(answers)
        url = held.enter_context(loopback.serving(app, listener, explorer_page.ROUTES))
        log.info("Explorer: %s", url)
        return Explorer(url, held.pop_all())


@contextmanager
def _without_gradio_settings() -> Iterator[None]:
    """They are meant for the user's own demos, and can share a page or open folders to it."""
    hidden = {name: os.environ.pop(name) for name in [*os.environ] if name.startswith("GRADIO_")}
    try:
        yield
    finally:
        os.environ.update(hidden)
