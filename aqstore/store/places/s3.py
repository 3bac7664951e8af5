"""Stores in S3, or in any service that speaks its protocol. boto3 finds the keys and endpoint."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore import exceptions as boto
from botocore.config import Config

from aqstore.errors import AqstoreError
from aqstore.store.places.failures import PassingError, failure
from aqstore.store.places.remote import BLOCK_BYTES, TIMEOUT, Remote, Reply

ACCESS = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, to keys that have it."
DROPPED = boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError


@dataclass(frozen=True)
class Bucket(Remote):
    bucket: str
    prefix: str  # empty, or ending in a slash

    @classmethod
    def at(cls, address: str) -> "Bucket":
        bucket, *folders = filter(None, address.split("/")) if address.strip("/") else [""]
        if not bucket or "@" in bucket:
            raise AqstoreError("Write the address like s3://bucket/store.zarr, with no keys in it.")
        return cls(bucket, "".join(f"{folder}/" for folder in folders))

    @property
    def path(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def key(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}

    @contextmanager
    def get(self, name: str, byte_range: str | None = None) -> Iterator[Reply]:
        with self.client(name) as client:
            reply = client.get_object(
                **self.key(name), **{"Range": byte_range} if byte_range else {}
            )
            with reply["Body"]:
                blocks = reply["Body"].iter_chunks(BLOCK_BYTES)
                yield Reply.of(blocks, reply.get("ContentRange"), reply.get("ContentLength"))

    @contextmanager
    def client(self, name: str = "") -> Iterator[Any]:
        """For requests about a file, whose failures become those of `failures`."""
        label = self.label(name).rstrip("/")
        settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            yield _client(settings, os.getpid())
        except boto.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response.get("Error", {}).get("Code")
            if code == "NoSuchBucket":
                raise AqstoreError(
                    f"There is no bucket '{self.bucket}'. Create it, or check AWS_ENDPOINT_URL."
                ) from None
            if status == 400 and code != "RequestTimeout":
                raise AqstoreError(f"S3 refused {label}: {error}") from None
            raise failure(label, 408 if status == 400 else status, ACCESS) from None
        except DROPPED as error:
            raise PassingError(f"the connection failed ({type(error).__name__})") from None
        except (boto.BotoCoreError, ValueError) as error:  # which is a malformed endpoint
            raise AqstoreError(f"Cannot reach {label}: {error}") from None


@cache
def _client(settings: object, process: int) -> Any:
    """Without keys it asks unsigned, which public buckets allow."""
    session = boto3.Session()
    config = Config(
        signature_version=None if session.get_credentials() else UNSIGNED,
        retries={"total_max_attempts": 2},  # one for a bucket in another region; the rest is ours
        max_pool_connections=64,
        connect_timeout=TIMEOUT,
        read_timeout=TIMEOUT,
        # Many services other than Amazon's refuse the checksums that boto3 adds unasked.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return session.client("s3", config=config)
