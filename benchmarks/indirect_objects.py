"""Indirect-object prompts, after the task of Wang et al. (2022). The wording is aqstore's own."""

import numpy as np
import pandas as pd

NAMES = "Anna Ben Carl Dan Emma Frank Grace Henry Jack Kate Laura Mark Nick Paul Rose Sam".split()  # noqa: SIM905
PLACES = ("park", "school", "station", "market", "library", "office")
THINGS = ("book", "ring", "drink", "key", "letter", "ball")
FRAMES = (
    "When {first} and {second} got to the {place}, {giver} handed a {thing} to",
    "After {first} and {second} came to the {place}, {giver} gave a {thing} to",
    "While {first} and {second} were at the {place}, {giver} passed a {thing} to",
    "Once {first} and {second} had left the {place}, {giver} gave the {thing} to",
)


def pairs(count: int) -> pd.DataFrame:
    """In the corrupted prompt the other name is repeated. Each has 14 tokens in GPT-2."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        giver, taker = random.choice(NAMES, 2, replace=False).tolist()
        first, second = (giver, taker) if number % 2 else (taker, giver)
        words = {"first": first, "second": second}
        words |= {"place": random.choice(PLACES), "thing": random.choice(THINGS)}
        frame = FRAMES[number // 2 % len(FRAMES)]
        clean, corrupted = (frame.format(giver=name, **words) for name in (giver, taker))
        rows.append((clean, corrupted, taker, giver))
    return pd.DataFrame(rows, columns=["clean", "corrupted", "answer", "distractor"])
