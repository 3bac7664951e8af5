"""Stores in a Hugging Face data set repository."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, unquote

from huggingface_hub import HfApi, errors, hf_hub_url
from huggingface_hub.utils import build_hf_headers

from aqstore.errors import AqstoreError
from aqstore.store.places.failures import PassingError, failure, retrying
from aqstore.store.places.http import request
from aqstore.store.places.remote import TIMEOUT, Remote, Reply

ADDRESS = re.compile(r"datasets/([\w.-]+/[\w.-]+)(?:@([^/]+))?((?:/\w[^/]*)*)/?")
ACCESS = "Run `hf auth login`, or set HF_TOKEN, with a token that has it."


@dataclass(frozen=True)
class Repository(Remote):
    repo: str
    revision: str | None
    prefix: str  # empty, or ending in a slash

    @classmethod
    def at(cls, address: str) -> "Repository":
        if not (found := ADDRESS.fullmatch(address)):
            raise AqstoreError(
                f"Cannot read hf://{address}. Write it like hf://datasets/OWNER/NAME, "
                "with @REVISION and /FOLDER after it if need be."
            )
        return cls(found[1], found[2] and unquote(found[2]), f"{found[3]}/".lstrip("/"))

    @property
    def path(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://datasets/{self.repo}{revision}/{self.prefix}".rstrip("/")

    @cached_property
    def commit(self) -> str:
        """Every read is of this one, so a push in the meantime changes nothing."""

        def attempt() -> str:
            with self.api() as api:
                about = api.dataset_info(
                    self.repo, revision=self.revision, expand=["sha"], timeout=TIMEOUT
                )
                return str(about.sha)

        return retrying(str(self), attempt)

    def get(self, name: str, byte_range: str | None = None) -> AbstractContextManager[Reply]:
        url = hf_hub_url(self.repo, self.prefix + name, repo_type="dataset", revision=self.commit)
        return request(url, build_hf_headers(), byte_range, self.label(name), ACCESS)

    @contextmanager
    def api(self) -> Iterator[HfApi]:
        """For calls whose failures become those of `failures`."""
        try:
            yield HfApi()
        except errors.RevisionNotFoundError:
            raise AqstoreError(f"{self.repo} has no revision '{self.revision}'.") from None
        except errors.RepositoryNotFoundError:
            raise AqstoreError(
                f"{self} does not exist, or you do not have access to it. {ACCESS}"
            ) from None
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            access = f"{error.server_message or ''} {ACCESS}".strip()
            if status in (400, 404, 409, 413, 422):
                raise AqstoreError(f"The Hub refused {self}: {error.server_message}") from None
            raise failure(str(self), status, access, error.response.headers) from None
        except errors.HTTPError as error:
            raise PassingError(f"the connection failed ({type(error).__name__})") from None
        except (errors.HFValidationError, errors.OfflineModeIsEnabled) as error:
            raise AqstoreError(f"Cannot reach {self}: {error}") from None
