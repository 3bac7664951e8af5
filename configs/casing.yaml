# Experiment K: train on the prompts, and test on an upper-cased copy with words still held out.
models:
  - google-bert/bert-base-cased

datasets:
  plain: quality-en
  upper: {dataset: quality-en, transform: upper}

extract:
  pool: mean

probes:
  casing:
    datasets: plain
    target: [score, tier]
    test: upper
