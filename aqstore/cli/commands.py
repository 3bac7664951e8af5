"""The group of commands, and those that make and inspect a store.

Every command imports what it needs when it runs, so that `--help` is instant.
"""

import json
from collections.abc import Callable
from typing import Any

import click

import aqstore
from aqstore.cli import flags
from aqstore.errors import AqstoreError


class _Commands(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.short_help = cmd.get_short_help_str(limit=200)  # wrapped in the list, and not cut
        super().add_command(cmd, name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a pager or `head` stops reading
        except (AqstoreError, OSError) as error:
            from aqstore.console import printable_lines

            raise click.ClickException(printable_lines(str(error))) from error


def show(value: Any, printer: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(value))
    else:
        printer(value)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(aqstore.__version__)
def main() -> None:
    """Run a model once, keep its activations, and probe them as often as you like."""


@main.command()
@flags.model
@flags.dataset
@flags.templates
@flags.text_column
@click.option("--streaming", is_flag=True, help="Read the data set as it is needed, not at once.")
@click.option("--limit", type=int, help="The most rows to use, from the start.")
@flags.chat
@click.option(
    "--role", help="In a chat, whose words --pool word averages. [default: the last turn]"
)
@click.option("--truncate", metavar="left|right", help="Cut long prompts. [default: refuse them]")
@click.option("--transform", metavar="upper", help="Store an upper-cased copy of the prompts.")
@flags.target
@flags.group
@flags.listed("--pool", "Of mean, content, last, first, max, word, tokens. [default: mean,last]")
@flags.listed(
    "--site", "Of resid, attn, mlp, heads, neurons, final, module paths. [default: resid]"
)
@flags.layers
@flags.revision
@flags.random_weights
@flags.trust_remote_code
@flags.device
@flags.dtype
@flags.memory
@flags.batching
@click.option(
    "--compile/--no-compile",
    default=None,
    help="Use torch.compile. [default: for long jobs on a GPU]",
)
@click.option("--append", is_flag=True, help="Add these rows to the store at --out.")
@flags.overwrite
@click.option("--out", metavar="STORE", help="[default: stores/MODEL-DATASET.zarr]")
@click.option("--dry-run", is_flag=True, help="Print the plan and its costs, and load no weights.")
def extract(dry_run: bool, **options: Any) -> None:
    """Store a model's activations on prompts. Run it again to resume."""
    if dry_run:
        from aqstore.cli.tables import print_plan

        print_plan(aqstore.dry_run(**flags.given(options)))
    else:
        aqstore.extract(**flags.given(options))


@main.command()
@click.argument("store")
@flags.as_json
def info(store: str, as_json: bool) -> None:
    """Say what STORE holds and where it came from. Of a probe run's folder, print its scores."""
    from aqstore.cli.tables import print_info
    from aqstore.probing.run_files import names_results

    if names_results(store):
        from aqstore.cli.scores import print_scores

        results = aqstore.open_results(store)
        show(results.records, lambda _: print_scores(results, remarks=True), as_json)
    else:
        show(aqstore.info(store), print_info, as_json)


@main.command()
@click.argument("store")
@click.option(
    "--recompute",
    type=click.IntRange(1),
    metavar="N",
    help="Also run N rows through the model again.",
)
@flags.store_model
@click.option(
    "--tolerance", type=float, help="A relative distance. [default: by the store's dtype]"
)
def verify(store: str, recompute: int | None, **options: Any) -> None:
    """Check every byte of STORE against its manifest, and if asked some rows against its model."""
    if (options := flags.given(options)) and not recompute:
        raise AqstoreError(
            f"--{min(options).replace('_', '-')} goes with --recompute N. Give that too."
        )
    click.echo(f"{store} is whole: {aqstore.verify(store):,} files checked.")
    if recompute:
        click.echo(
            "{rows:,} rows agree with the model: the largest distance is {distance:.1e}, and the "
            "tolerance {tolerance:g}.".format(**aqstore.recompute(store, recompute, **options))
        )
