"""The explorer, through its server."""

import json
import uuid

import requests
from harness import main

import aqstore


def answer(url, text, whole=False):
    """Ask as the page does, and read on until the table and the figure have come."""
    session = {"session_hash": uuid.uuid4().hex}
    asked = session | {"fn_index": 0, "data": [0, text, whole, ""]}
    requests.post(f"{url}gradio_api/queue/join", json=asked).raise_for_status()
    with requests.get(f"{url}gradio_api/queue/data", session, stream=True) as events:
        for line in events.iter_lines(chunk_size=None):
            if (
                line
                and (event := json.loads(line.removeprefix(b"data:")))["msg"] == "process_completed"
            ):
                table, figure, *_ = event["output"]["data"]
                assert "<table" in table, table
                assert text in figure["plot"]
                return
    raise RuntimeError("The explorer gave no answer.")


def x1(bench):
    """A warm answer on GPT-2: 13 layers' predictions and the 3-D figure, without its drawing."""
    lexicon = {"dataset": bench.options.dataset, "templates": bench.options.templates}
    store = aqstore.extract("openai-community/gpt2", **lexicon, out=bench.scratch / "gpt2.zarr")
    run = aqstore.probe(store, target="score", controls=False, out=bench.scratch / "run")
    with aqstore.explore(run) as explorer:
        answer(explorer.url, "good")
        seconds, _ = bench.race(
            {
                "a word, in every template": lambda _: answer(explorer.url, "splendiferous"),
                "a whole prompt": lambda _: answer(explorer.url, "The essay was a mess.", True),
            }
        )
    bench.require("seconds for the slower", max(seconds.values()), most=1)


if __name__ == "__main__":
    main({"X1": x1}, __doc__)
