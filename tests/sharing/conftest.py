import logging
import socket
import uuid
import zipfile
from pathlib import Path

import boto3
import made_stores
import numpy as np
import pandas as pd
import pytest
import servers
from huggingface_hub import constants
from moto.server import ThreadedMotoServer

import aqstore
from aqstore.store.places import failures


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch, tmp_path):
    """No test here reaches another machine, waits between tries or uses the real cache."""
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", None):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("AQSTORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def values():
    return np.random.default_rng(0).normal(size=(3, 60, 32)).astype(np.float32)


@pytest.fixture
def store(small_segments, values):
    """Four segments of 16 rows, in chunks of four. A word has three rows."""
    word = np.arange(60) // 3
    rows = pd.DataFrame({"word_id": word, "tier": word % 5, "score": values[1, :, :4].sum(axis=1)})
    return aqstore.from_arrays(values, rows, "www/s.zarr", pool="last")


@pytest.fixture
def http():
    Path("www").mkdir(exist_ok=True)
    with servers.Files("www") as server:
        yield server


@pytest.fixture
def hub(monkeypatch):
    with servers.Hub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", servers.TOKEN)
        yield server


@pytest.fixture(scope="session")
def moto():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(moto, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    return boto3.Session().resource("s3").create_bucket(Bucket=uuid.uuid4().hex)


class Target:
    """A destination's address, and its files as a client other than aqstore sees them."""

    def __init__(self, address, files, put=None):
        self.address, self.files, self.put = address, files, put


@pytest.fixture
def target(request):
    if request.param == "folder":

        def put(name, content):
            Path("copy.zarr", name).parent.mkdir(parents=True, exist_ok=True)
            Path("copy.zarr", name).write_bytes(content)

        return Target("copy.zarr", lambda: made_stores.contents("copy.zarr"), put)
    if request.param == "zip":

        def files():
            with zipfile.ZipFile("copy.zip") as archive:
                return {name: archive.read(name) for name in archive.namelist()}

        return Target("copy.zip", files)
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return Target(
            f"s3://{bucket.name}/a/b",
            lambda: {o.key[4:]: o.get()["Body"].read() for o in bucket.objects.all()},
            lambda name, content: bucket.put_object(Key=f"a/b/{name}", Body=content),
        )
    repositories = request.getfixturevalue("hub").repositories

    def put(name, content):
        repository = repositories.setdefault("lab/s", servers.Repository(private=True))
        repository.commit(repository.files | {name: content})

    furniture = (".gitattributes", "README.md")
    return Target(
        "hf://datasets/lab/s",
        lambda: {k: v for k, v in repositories["lab/s"].files.items() if k not in furniture},
        put,
    )
