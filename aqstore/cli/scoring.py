"""The commands that put new text through a store's model."""

import json
from typing import TYPE_CHECKING, Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.cli.commands import main, show

if TYPE_CHECKING:
    import pandas as pd


def _records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    return json.loads(table.to_json(orient="records", double_precision=15))


@main.command()
@click.argument("results")
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@click.option("--prompt", is_flag=True, help="Each TEXT is a whole prompt, and fills no template.")
@click.option("--span", metavar="TEXT", help="The part of a prompt that the `word` pool averages.")
@flags.store_model
@flags.as_json
def score(as_json: bool, **options: Any) -> None:
    """Put words or prompts through the model, and the probes of RESULTS.

    Where the store came from a lexicon, a TEXT is a word or phrase: it fills every template, and
    the predictions are averaged.
    """
    from aqstore.cli.answers import print_predictions

    show(_records(aqstore.score(**flags.given(options))), print_predictions, as_json)


@main.command()
@click.argument("store")
@click.option("--answers", metavar="COLUMN", help="Lists, or text joined by |. [default: answers]")
@click.option(
    "--frame",
    callback=lambda _, __, frame: frame and frame.replace("\\n", "\n"),
    help=r"Text around {prompt}. [default: 'Q: {prompt}\nA:' for bare questions to a base model]",
)
@click.option(
    "--chat/--no-chat",
    default=None,
    help="Use the chat template. [default: if the store did, or for bare questions]",
)
@click.option("--max-tokens", type=int, help="The longest answer. [default: 32]")
@click.option("--prefix", help="Put this before the names of the new columns.")
@click.option("--answers-out", metavar="STORE", help="Also store the answers' own activations.")
@click.option("--overwrite", is_flag=True, help="Replace the store at --answers-out.")
@flags.store_model
@flags.as_json
def validate(as_json: bool, **options: Any) -> None:
    """Grade the model's answers to the prompts of STORE.

    It adds the columns model_answer, grade and correct.
    """
    from aqstore.cli.answers import print_shares

    show(_records(aqstore.validate(**flags.given(options))), print_shares, as_json)
