# Experiment C: one training recipe at three sizes.
models:
  - EleutherAI/pythia-70m
  - EleutherAI/pythia-410m
  - EleutherAI/pythia-1.4b

datasets:
  quality: quality-en

extract:
  pool: [mean, last]
  batching: fast # Pythia rounds differently in batches, and one prompt at a time is far slower

probes:
  layers:
    target: score
    permutations: 200
    analyze: true

compare:
  sizes:
