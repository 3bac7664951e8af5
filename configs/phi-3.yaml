# Experiment Q: a model that was tuned to follow instructions.
models:
  - microsoft/Phi-3-mini-4k-instruct

datasets:
  quality: quality-en

extract:
  pool: [mean, last]

probes:
  layers:
    target: score
    permutations: 200
    analyze: true
  tiers:
    target: tier
