"""Small lexicon stores whose answers are known."""

import numpy as np
import pandas as pd

import aqstore
from aqstore.prompts.lexicon import TIER_EDGES

# Like the published lexicon's: the low tiers lie further apart than the high ones.
UNEVEN = [(0.01, 0.05), (0.16, 0.30), (0.46, 0.70), (0.80, 0.88), (0.90, 1.00)]
EVEN = [(centre - 0.05, centre + 0.05) for centre in (0.1, 0.3, 0.5, 0.7, 0.9)]
QUICK = {"permutations": 0, "seeds": 0}


def graded(random, spans=UNEVEN, each=40):
    """Scores and tiers."""
    scores = np.concatenate([random.uniform(*span, each) for span in spans])
    return pd.Series(scores), pd.Series(np.repeat(range(5), each))


def lexicon_rows(each=12, templates=3, seed=0):
    scores, tiers = graded(np.random.default_rng(seed), each=each)
    assert (np.digitize(scores, TIER_EDGES) == tiers).all()
    word_id, template_id = np.divmod(np.arange(len(scores) * templates), templates)
    words = [f"w{'o' * (n % 7)}{n}" for n in word_id]
    return pd.DataFrame(
        {
            "text": [f"frame {t} of {word}" for word, t in zip(words, template_id, strict=True)],
            "word": words,
            "word_id": word_id,
            "template_id": template_id,
            "score": scores[word_id].to_numpy(),
            "tier": tiers[word_id].to_numpy(),
        }
    )


def layered(rows, noise=(1.0, 0.8, 0.2, 0.1), width=6, seed=0):
    """(layer, row, feature), whose first feature is the score with each word's own noise."""
    random = np.random.default_rng(seed)
    values = 0.02 * random.normal(size=(len(noise), len(rows), width))
    by_word = random.normal(size=(len(noise), rows["word_id"].max() + 1, width))
    values += by_word[:, rows["word_id"]] * np.reshape(noise, (-1, 1, 1))
    values[:, :, 0] += rows["score"].to_numpy()
    return values.astype(np.float32)


def probed(name, values, rows, pool="last", **options):
    store = aqstore.from_arrays(values, rows, f"{name}.zarr", pool=pool)
    options = {"target": "score", "controls": False, "out": name} | options
    return aqstore.probe(store, **options)


def one(analysis, id, quantity, **fields):
    wanted = {"id": id, "quantity": quantity} | fields
    (record,) = (record for record in analysis.records if wanted.items() <= record.items())
    return record
