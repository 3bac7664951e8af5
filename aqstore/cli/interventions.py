"""The commands that change a model's activations."""

from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main, show

_probe = flags.together(
    click.option("--target", metavar="COLUMN", help="The probe's. [default: the run's first]"),
    click.option("--pool", help="The probe's. [default: that of the best probe]"),
    click.option("--probe-site", metavar="SITE", help="[default: that of the best probe]"),
    click.option("--probe-layer", type=int, help="[default: that of the best probe]"),
)
_layers = flags.listed("--layers", "To change, such as 1,4-8. Block b is layer b + 1.")
_components = flags.listed("--components", "Change these together: LAYER:HEAD or LAYER:NEURON.")
_common = flags.together(
    click.option("--draws", type=int, help="Random controls for each effect. [default: 20]"),
    flags.store_model,
    click.option("--out", metavar="FOLDER", help="[default: in RESULTS/interventions]"),
    flags.as_json,
)


def _run(name: str, as_json: bool, options: dict[str, Any]) -> None:
    from aqstore.cli import effects
    from aqstore.console import log

    found = getattr(aqstore, name)(**flags.given(options))
    show(found.records, lambda _: getattr(effects, f"print_{name}")(found), as_json)
    for remark in found.remarks:
        log.info(remark)


@main.command()
@click.argument("results", required=False)
@click.option(
    "--dataset", help="Pairs, prompts with a pair_id, or a lexicon. [default: the store's]"
)
@flags.templates
@flags.text_column
@click.option(
    "--clean", multiple=True, metavar="COLUMN=A,B", help="[default: the highest tier or label]"
)
@click.option("--corrupted", multiple=True, metavar="COLUMN=A,B", help="[default: the lowest]")
@click.option("--group", metavar="COLUMN", help="Pairs that are not independent. [default: group]")
@click.option("--limit", type=int, help="The most pairs to use. [default: 1000]")
@flags.chat
@click.option("--answer", metavar="WORD", help="For every pair; of a probe, a class.")
@click.option("--distractor", metavar="WORD", help="Likewise. Its logit is subtracted.")
@_probe
@click.option("--site", help="One of heads, neurons, attn, mlp and resid. [default: heads]")
@_layers
@_components
@flags.listed("--span", "Of all, before, word, after, last, or tokens like 4-6. [default: all]")
@click.option(
    "--method", help="exact or attribution. [default: exact; for all neurons, attribution]"
)
@flags.revision
@flags.dtype
@_common
def patch(as_json: bool, **options: Any) -> None:
    """Swap clean activations into corrupted prompts.

    It gives the share of the effect that each head, neuron or layer restores. The effect is a
    logit difference of --model on --dataset, which has the columns clean, corrupted, answer and
    distractor. With RESULTS, it is the read-out of one of their probes.
    """
    _run("patch", as_json, options)


@main.command()
@click.argument("results")
@_probe
@click.option("--site", help="heads or neurons. [default: heads]")
@_layers
@flags.listed("--top", "How many of the leading ones to remove. [default: 5 heads, 100 neurons]")
@click.option("--rank", help="By signal or asymmetry. [default: signal]")
@_components
@click.option("--direction", is_flag=True, help="Remove the probe's direction at --layers instead.")
@click.option("--fill", help="mean or zero. [default: mean]")
@click.option("--limit", type=int, help="The most rows to use. [default: 2000]")
@_common
def ablate(as_json: bool, **options: Any) -> None:
    """Remove heads, neurons or a probe's direction.

    Half of the groups in RESULTS fit the probe and rank the components. On the other half it gives
    the change in the probe's score, the negativity ratio and the model's loss.
    """
    _run("ablate", as_json, options)


@main.command()
@click.argument("results")
@_probe
@click.option("--toward", metavar="CLASS", help="Of a probe of classes. [default: the last]")
@flags.listed("--strengths", "Lengths of the added vector. [default: to ±2× the layer's spread]")
@click.option("--dataset", help="Prompts. [default: the templates up to the slot, or the store's]")
@flags.text_column
@flags.listed("--answer", "Words that should gain. [default: from the top of the lexicon]")
@flags.listed("--distractor", "Words that should lose. [default: from its bottom]")
@click.option("--generate", type=int, help="How many prompts to continue. [default: 3]")
@click.option("--max-tokens", type=int, help="The longest continuation. [default: 20]")
@click.option("--limit", type=int, help="The most prompts to use. [default: 50]")
@_common
def steer(as_json: bool, **options: Any) -> None:
    """Add the direction of a probe in RESULTS to the model.

    At each strength it gives the probabilities of some tokens, and what the model then writes.
    """
    _run("steer", as_json, options)
