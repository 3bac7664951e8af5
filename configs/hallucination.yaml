# Does GPT-2 tell an impossible question from an answerable one, or only the wording?
models:
  - openai-community/gpt2

datasets:
  questions: {validate: true}
  untrained: {random_weights: true}

extract:
  dataset: hallucination
  pool: last

probes:
  tiers: # each tier's score, and a probe of each tier on the others
    target: label
    by: tier
    transfer: tier
  matched:
    target: label
    where: tier=matched
    permutations: 200
  split-pairs: # the study's protocol, in which a prompt's twin may be in training
    datasets: questions
    target: label
    where: tier=matched
    ignore_groups: true
  mlp:
    datasets: questions
    target: label
    probe: mlp
    by: tier
  correct: # of the questions that have an answer, which does the model get right?
    datasets: questions
    target: correct
    where: label=answerable

compare:
  all: {probes: [tiers, mlp]}
  matched: {probes: [matched, split-pairs]}
