"""E, on heads of which one is asymmetric and one is dead."""

from pathlib import Path

import numpy as np
import pytest
from planted import layered, lexicon_rows, one

import aqstore
from aqstore.store.importing import Computed, store_computed

pytestmark = pytest.mark.usefixtures("few_draws")


def test_the_asymmetric_head_leads_and_a_dead_one_is_left_out():
    rows = lexicon_rows(each=30, templates=2)
    heads = [layered(rows, (0.1, 0.15), width=2, seed=head) for head in range(5)]
    heads[3][1] = layered(rows.assign(score=rows["score"].clip(upper=0.6)), [0.1], width=2)
    heads[4][0] = 0
    values = np.concatenate(heads, axis=2)
    part = Computed("heads", "last", [1, 2], 10, lambda span: values[:, span], heads=5)
    options = {"text_column": "text", "target": "score", "group": None, "overwrite": False}
    store = store_computed([part], rows, Path("s.zarr"), **options)
    results = aqstore.probe(store, per_head=True, out="run")

    analysis = aqstore.analyze(results, permutations=39, seeds=2)
    table = analysis.tables["heads"].set_index(["layer", "head"])
    assert len(table) == 9
    assert (1, 4) not in table.index
    assert table["excess"].idxmax() == (2, 3)
    assert table["p"][2, 3] < 0.01
    excess = np.sort((table["ratio"] - table["null_median"]).clip(0))
    share = one(analysis, "E", "top5_share")["value"]
    assert share == pytest.approx(excess[-5:].sum() / excess.sum())

    best = results.scores.query("best").iloc[0]
    assert one(analysis, "H5", "ratio")["value"] == table["ratio"][best["layer"], best["head"]]
    assert one(analysis, "Seeds", "mean")["value"] == pytest.approx(best["value"], abs=0.03)
    assert one(analysis, "H2", "significant")["value"] == 9
    assert "probes heads" in one(analysis, "H7", "ratio")["reason"]
    (line,) = aqstore.compare(results).records
    assert line["e_top5_share"] == share
    assert [line[key] for key in ("ci_low", "headline")] == best[["ci_low", "headline"]].tolist()
