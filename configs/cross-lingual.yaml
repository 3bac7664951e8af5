# Experiment N: each language's negativity ratio, and transfer between languages.
models:
  - FacebookAI/xlm-roberta-base

datasets:
  en: quality-en
  fr: quality-fr
  es: quality-es

extract:
  pool: mean

merge:
  group: concept_id # a word and its translations share a fold

probes:
  transfer:
    target: score
    transfer: language
    analyze: true
  alone: # a probe for each language. English has 200 words, and the others 120 of them
    datasets: [en, fr, es]
    target: score

compare:
  languages: {probes: alone}
