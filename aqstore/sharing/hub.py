"""Writing to a Hugging Face data set repository, a commit for each batch of files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationCopy, CommitOperationDelete, HfApi
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import chunk_iterable, disable_progress_bars

from aqstore.errors import AqstoreError
from aqstore.sharing.card import card
from aqstore.sharing.destination import Content, Destination, Limits, Sent
from aqstore.store.files import MANIFEST
from aqstore.store.manifest import Manifest
from aqstore.store.places.failures import retrying
from aqstore.store.places.hub import Repository

CARD = "README.md"


class Hub(Destination):
    place: Repository
    limits = Limits(file_bytes=20 * 10**9, files=100_000, folder_entries=10_000)  # as it advises
    batch_files, batch_bytes = 500, 2**31
    furniture = frozenset({".gitattributes", CARD})

    def __init__(self, place: Repository, public: bool) -> None:
        self.place, self.public = place, public
        self.repo: dict[str, Any] = {"repo_id": place.repo, "repo_type": "dataset"}
        self.branch: dict[str, Any] = self.repo | {"revision": place.revision}

    def _call[T](self, request: Callable[[HfApi], T]) -> T:
        def attempt() -> T:
            with self.place.api() as api, disable_progress_bars():
                return request(api)

        return retrying(str(self.place), attempt)

    def prepare(self) -> None:
        self._call(lambda api: api.create_repo(**self.repo, private=not self.public, exist_ok=True))
        private = self._call(lambda api: api.repo_info(**self.branch)).private
        if not private and not self.public:
            raise AqstoreError(
                f"{self.place.repo} is public, so anyone could read the store. Give --public if "
                "that is meant, or push to another repository."
            )
        if private and self.public:
            raise AqstoreError(
                f"{self.place.repo} is private, and --public would show all that it has ever "
                "held. Push to a new repository, or make this one public in its settings."
            )

    def listing(self) -> dict[str, int]:
        prefix = self.place.prefix

        def request(api: HfApi) -> dict[str, int]:
            found = api.list_repo_tree(**self.branch, path_in_repo=prefix[:-1], recursive=True)
            with suppress(EntryNotFoundError):
                return {f.path[len(prefix) :]: f.size for f in found if isinstance(f, RepoFile)}
            return {}

        return self._call(request)

    def note(self, name: str) -> bytes | None:
        return replace(self.place).note(name)  # a new place reads the newest commit

    def _commit(self, message: str, names: Iterable[str], operation: Callable[[str], Any]) -> None:
        def commit(batch: list[str]) -> None:
            self._call(
                lambda api: api.create_commit(
                    **self.branch, operations=map(operation, batch), commit_message=message
                )
            )

        for batch in chunk_iterable(names, self.batch_files):
            commit(list(batch))

    def put(self, files: Mapping[str, Content], sent: Sent = int) -> None:
        message = "Put the store in place" if MANIFEST in files else "Add files of the store"
        self._commit(message, files, lambda n: CommitOperationAdd(self.place.prefix + n, files[n]))
        sent(sum(len(c) if isinstance(c, bytes) else c.stat().st_size for c in files.values()))

    def copy(self, sources: Mapping[str, str]) -> None:
        prefix = self.place.prefix
        self._commit(
            "Move replaced files into place",
            sources,
            lambda name: CommitOperationCopy(prefix + sources[name], prefix + name),
        )

    def delete(self, names: Sequence[str]) -> None:
        prefix = self.place.prefix
        self._commit("Clear up", names, lambda name: CommitOperationDelete(prefix + name))

    def companions(self, old: Manifest | None, new: Manifest) -> dict[str, Content]:
        """The card, unless someone has written or edited one."""
        there = self.note(CARD)
        if there is None or (old and there == card(old, self.place).encode()):
            return {CARD: card(new, self.place).encode()}
        return {}
