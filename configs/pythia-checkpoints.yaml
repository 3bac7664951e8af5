# Experiments B and D: the course of training. E and F: the same, head by head.
models:
  - model: EleutherAI/pythia-70m
    revisions: &steps [step0, step128, step512, step1000, step4000, step16000, step64000, step143000]
  - model: EleutherAI/pythia-410m
    revisions: *steps

datasets:
  quality: quality-en

extract:
  pool: mean
  site: [resid, heads]
  batching: fast # Pythia rounds differently in batches, and one prompt at a time is far slower

probes:
  layers:
    target: score
    site: resid
  heads:
    target: score
    per_head: true
    controls: false
    analyze: {permutations: 0, seeds: 0}

compare:
  layers: {probes: layers}
  heads: {probes: heads}
