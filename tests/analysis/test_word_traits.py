"""H6, H and I on a tiny model with random weights."""

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from planted import QUICK, graded, one
from scipy.stats import spearmanr
from wordfreq import zipf_frequency

import aqstore
from aqstore.interventions.stability import stability

pytestmark = pytest.mark.usefixtures("few_draws")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The tokenizer splits at spaces, so each phrase's number of tokens is known."""
    folder, random = tmp_path_factory.mktemp("traits"), np.random.default_rng(0)
    phrases = {" ".join(random.choice(tiny.WORDS[:15], n % 3 + 1)): None for n in range(60)}
    lexicon = pd.DataFrame({"word": [*phrases][:30], "score": graded(random, each=6)[0]})
    model, templates = tiny.saved(folder / "tiny"), ["it was {word} .", "a very {word} work here ."]
    store = aqstore.extract(model, lexicon, templates=templates, pool="mean", out=folder / "s.zarr")
    results = aqstore.probe(store, target="score", layers=2, controls=False, out=folder / "run")
    return model, lexicon, store, results


def word_errors(predictions, lexicon):
    return abs(np.reshape(predictions, (-1, 2)) - lexicon[["score"]].to_numpy()).mean(axis=1)


def test_errors_are_set_against_tokens_and_frequency(run):
    model, lexicon, store, results = run
    analysis = aqstore.analyze(results, model=model, **QUICK)
    fitted = results.pipeline(2).predict(store.activations(2).compute())
    tokens = lexicon["word"].str.split().str.len()
    traits = {"subtokens": tokens, "slot_tokens": tokens}
    traits["frequency"] = [zipf_frequency(word, "en") for word in lexicon["word"]]
    for name, trait in traits.items():
        for fit, own in (("", results.predictions(2)["prediction"]), ("_in_sample", fitted)):
            expected = spearmanr(trait, word_errors(np.array(own), lexicon)).statistic
            assert one(analysis, "H6", f"rho_{name}{fit}")["value"] == pytest.approx(expected)
            assert abs(one(analysis, "H6", f"rho_{name}{fit}_within_tier")["value"]) < 1
    assert analysis.tables["words"]["slot_tokens"].tolist() == tokens.tolist()


def test_without_a_tokenizer_only_the_bare_word_is_lost(run):
    analysis = aqstore.analyze(run[-1], **QUICK)
    assert "Give that model with --model" in one(analysis, "H6", "rho_subtokens")["reason"]
    assert one(analysis, "H6", "rho_slot_tokens")["value"] is not None
    assert one(analysis, "O", "r2")["features"] == "length, slot_tokens, frequency"


def test_stability_is_set_against_error_and_tier(run):
    model, lexicon, store, results = run
    analysis = aqstore.analyze(results, model=model, stability=True, **QUICK)
    with pytest.raises(aqstore.AqstoreError, match="'cuda:99' is not available"):
        aqstore.analyze(results, model=model, stability=True, device="cuda:99", **QUICK)
    firsts = store.select(template_id=0)
    cosines = stability(firsts, 2, model=model)
    errors = word_errors(results.predictions(2)["prediction"].to_numpy(), lexicon)
    for id, other in (("H", errors), ("I", firsts.rows["tier"])):
        assert one(analysis, id, "rho")["value"] == pytest.approx(spearmanr(cosines, other)[0])
    low, *_, high = cosines.to_numpy().reshape(5, -1)
    assert one(analysis, "I", "delta")["value"] == pytest.approx(
        np.sign(low[:, None] - high).mean()
    )
