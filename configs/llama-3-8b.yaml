# AQLES at scale. The model is gated: accept its licence on the Hub, and run `hf auth login`.
models:
  - meta-llama/Meta-Llama-3-8B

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
