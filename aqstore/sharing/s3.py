"""Writing to S3."""

import base64
import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aqstore.parallel import for_each, in_parallel
from aqstore.sharing.cargo import THREADS
from aqstore.sharing.destination import Content, Destination, Limits, Sent
from aqstore.store.places.failures import retrying
from aqstore.store.places.s3 import Bucket


class S3(Destination):
    place: Bucket
    limits = Limits(file_bytes=5 * 10**9)  # in one request
    batch_files, batch_bytes = 1024, 2**30

    def __init__(self, place: Bucket) -> None:
        self.place = place

    def _call(self, name: str, request: Callable[[Any], Any]) -> Any:
        def attempt() -> Any:
            with self.place.client(name) as client:
                return request(client)

        return retrying(self.place.label(name), attempt)

    def prepare(self) -> None:
        """A bucket is its owner's to make, and who may read it is theirs to say."""

    def listing(self) -> dict[str, int]:
        bucket, prefix = self.place.bucket, self.place.prefix

        def request(client: Any) -> dict[str, int]:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            found = (entry for page in pages for entry in page.get("Contents", ()))
            # Consoles mark a folder with an empty key that ends in a slash.
            return {e["Key"][len(prefix) :]: e["Size"] for e in found if e["Key"][-1] != "/"}

        return self._call("", request)

    def note(self, name: str) -> bytes | None:
        return self.place.note(name)

    def put(self, files: Mapping[str, Content], sent: Sent = int) -> None:
        for size in in_parallel(lambda name: self._put(name, files[name]), files, THREADS):
            sent(size)

    def _put(self, name: str, content: Content) -> int:
        def request(client: Any) -> int:
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as body:
                md5 = hashlib.file_digest(body, lambda: hashlib.md5(usedforsecurity=False))
                size = body.seek(0, io.SEEK_END)
                body.seek(0)
                checksum = base64.b64encode(md5.digest()).decode()  # which the server checks
                client.put_object(**self.place.key(name), Body=body, ContentMD5=checksum)
            return size

        return self._call(name, request)

    def copy(self, sources: Mapping[str, str]) -> None:
        key = self.place.key

        def copy(name: str) -> None:
            self._call(name, lambda s3: s3.copy_object(**key(name), CopySource=key(sources[name])))

        for_each(copy, sources, THREADS)

    def delete(self, names: Sequence[str]) -> None:
        def delete(name: str) -> None:
            self._call(name, lambda s3: s3.delete_object(**self.place.key(name)))

        for_each(delete, names, THREADS)
