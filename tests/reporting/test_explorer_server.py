"""What the explorer's server gives, to whom, and when it refuses to start."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import requests
import tiny_models as tiny
from huggingface_hub import constants as hub

import aqstore
from aqstore import AqstoreError

# The command, in a process that notes each attempt to reach out, and stops it.
WATCHED = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event, arguments, file=open("reached", "a"), flush=True)
        raise OSError("stopped by the test")
sys.addaudithook(watch)
from aqstore.cli import main
main()
"""


@pytest.fixture
def run(store_of):
    values = np.random.default_rng(0).normal(size=(40, 5))
    return aqstore.probe(store_of(values, score=values[:, 0]), controls=False)


@pytest.fixture
def cached_run(monkeypatch):
    """A run of a model that has a Hub id, and lies in a cache under ./cache."""
    commit, repository = "a" * 40, Path("cache/models--lab--tiny").absolute()
    tiny.saved(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    rows = pd.DataFrame({"text": [f"w{n} is" for n in range(20)], "label": [0, 1] * 10})
    return aqstore.probe(aqstore.extract("lab/tiny", rows, pool="last"), controls=False)


def test_the_command_reaches_no_host_whatever_gradio_is_told(cached_run, tab, tmp_path):
    Path("private.txt").write_text("private")
    switches = ("SHARE", "ANALYTICS_ENABLED", "SSR_MODE", "MCP_SERVER", "VIBE_MODE", "RUN_HISTORY")
    settings = {f"GRADIO_{name}": "True" for name in switches} | {
        "GRADIO_SERVER_NAME": "0.0.0.0",
        "GRADIO_ROOT_PATH": "/elsewhere",
        "GRADIO_ALLOWED_PATHS": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "0",
    }
    Path("cache").rename("aside")
    command = [sys.executable, "-c", WATCHED, "explore", cached_run.path]
    process = subprocess.Popen(
        command, env=os.environ | settings, stderr=subprocess.PIPE, text=True
    )
    try:
        url = next(
            found[1] for line in process.stderr if (found := re.match("Explorer: (.+)", line))
        )
        page = tab.open(url)
        page.get_by_role("alert").filter(has_text="The model is not on this machine").wait_for()
        assert [len(trace["x"]) for trace in tab.points()] == [10, 10]
        shutil.copytree("aside", "cache", dirs_exist_ok=True)  # as if it was then fetched
        page.get_by_label("Word or prompt").fill("very good")
        page.get_by_role("button", name="Score").click()
        page.get_by_role("status").filter(has_text="with confidence").wait_for()

        server = psutil.Process(process.pid)
        listening = [own.laddr for own in server.net_connections() if own.status == "LISTEN"]
        assert [f"http://{ip}:{port}/" for ip, port in listening] == [url]
        # Python's own tracker of locks is no tunnel.
        assert all("resource_tracker" in child.cmdline()[-1] for child in server.children())
        assert requests.get(f"{url}gradio_api/file={tmp_path}/private.txt").status_code == 404
        assert (tab.errors, tab.outside) == ([], [])
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == 0
        assert not Path("reached").exists(), Path("reached").read_text()
    finally:
        process.kill()


def test_only_its_own_page_is_served_and_closing_frees_the_port(run, monkeypatch):
    monkeypatch.setenv("GRADIO_SHARE", "False")
    with aqstore.explore(run) as explorer:
        url = explorer.url
        assert os.environ["GRADIO_SHARE"] == "False"
        assert "default-src 'self'" in requests.get(url).headers["Content-Security-Policy"]
        assert requests.get(url, headers={"Host": "localhost:8000"}).ok  # a tunnel's end
        assert requests.get(f"{url}manifest.json").ok
        for header in ({"Host": "other.invalid"}, {"Origin": "http://other.invalid"}):
            assert requests.get(url, headers=header).status_code == 403
        upload = requests.post(f"{url}gradio_api/upload", files={"files": ("a.txt", "text")})
        assert upload.status_code == 404
        port = int(url.split(":")[2].strip("/"))
        with pytest.raises(AqstoreError, match=f"Cannot listen on port {port}.*in use"):
            aqstore.explore(run, port=port)
    socket.create_server(("127.0.0.1", port)).close()


def test_bad_input_gets_one_clear_error(run):
    with pytest.raises(AqstoreError, match="is not a results folder"):
        aqstore.explore("nowhere")
    with pytest.raises(AqstoreError, match="Give the results folders to explore"):
        aqstore.explore([])
    with pytest.raises(AqstoreError, match="Give --model once"):
        aqstore.explore(run, model=["a", "b"])
    with pytest.raises(AqstoreError, match="Cannot listen on port 70000"):
        aqstore.explore(run, port=70_000)
    shutil.rmtree(run.store_path)
    with pytest.raises(AqstoreError, match="cannot be explored: the run's store cannot be opened"):
        aqstore.explore(run)


def test_without_gradio_the_command_says_how_to_install_it():
    absent = "dict.fromkeys(['gradio', 'fastapi', 'uvicorn'])"
    script = f"import sys; sys.modules.update({absent}); from aqstore.cli import main; main()"
    ended = subprocess.run([sys.executable, "-c", script, "explore", "r"], capture_output=True)
    (line,) = ended.stderr.decode().splitlines()
    assert line.endswith('In your clone of aqstore, run: pip install ".[explore]"')
    assert ended.returncode == 1
