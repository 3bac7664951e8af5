"""One message, with its remedy, for each way that a model fails to load."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import transformers
from huggingface_hub import errors as hub

from aqstore.errors import AqstoreError

LOG_IN = "run `hf auth login` or set HF_TOKEN"


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Explain a failure, and mute the library's report on unused heads and blocks."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except AqstoreError:
        raise
    except Exception as error:  # the Hub, and each format of file, has errors of its own
        raise AqstoreError(f"Cannot load the model '{name}': {_reason(name, error)}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def _reason(name: str, error: BaseException) -> str:
    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)

    def caused_by(kind: type) -> bool:
        return any(isinstance(cause, kind) for cause in causes)

    statuses = {c.response.status_code for c in causes if isinstance(c, hub.HfHubHTTPError)}
    if caused_by(hub.GatedRepoError):
        return f"it is gated. Ask for access at https://huggingface.co/{name}, then {LOG_IN}."
    if caused_by(hub.RevisionNotFoundError):
        return "it has no such branch, tag or commit. Check --revision."
    if caused_by(hub.HFValidationError):
        return "there is no such folder, and a Hub id looks like owner/name. Check the spelling."
    if caused_by(hub.RepositoryNotFoundError) or statuses & {401, 403, 404}:
        return (
            "there is no such folder, and the Hub shows you no such model. Check the spelling and "
            f"any --revision. If the model is private or gated, get access to it and {LOG_IN}."
        )
    if caused_by(hub.LocalEntryNotFoundError):
        return (
            "there is no such folder, it is not in the cache, and the Hub cannot be reached. Check "
            "the spelling and the connection, or fetch it elsewhere with `hf download`."
        )
    if caused_by(torch.OutOfMemoryError):
        return "the GPU ran out of memory. Give a lower --memory, and fewer weights will be held."
    if "trust_remote_code" in str(error):
        return "it brings its own Python code. Read that code, then add --trust-remote-code."
    return f"{(str(error).strip() or repr(error)).splitlines()[0]} Check its files."
