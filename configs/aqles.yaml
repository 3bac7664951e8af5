# AQLES: graded quality in three models. For the study's own words and sentences, add
#   --dataset lexicon.csv --templates templates.txt
models:
  - distilbert/distilbert-base-uncased
  - google-bert/bert-base-uncased
  - model: openai-community/gpt2
    pool: [mean, last] # the published figures are the last token's

datasets:
  quality: quality-en

extract:
  pool: mean

probes:
  nested:
    target: score
    permutations: 200
    analyze: {seeds: 0}
  tiers:
    target: tier
    permutations: 200
  same-folds: # the study's protocol, which reads high
    target: score
    select: same-folds
    controls: false
    analyze: {stability: true, permutations: 0}

compare:
  nested: {probes: nested}
  tiers: {probes: tiers}
  same-folds: {probes: same-folds}
