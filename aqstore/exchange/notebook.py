"""A store as a notebook shows it: from the manifest and one segment's table, whatever its size."""

import jinja2
import numpy as np
import pyarrow as pa

from aqstore.errors import AqstoreError, listing
from aqstore.store.files import ROWS, TOKENS
from aqstore.store.reader import Store
from aqstore.store.schemas import as_text
from aqstore.store.selection import layer_ranges
from aqstore.store.summary import facts, summarise
from aqstore.store.tokens import TokenStore

SHOWN_ROWS, SHOWN_COLUMNS, SHOWN_CHARACTERS = 5, 12, 80
FACTS = (
    "state",
    "model",
    "computed",
    "prompts",
    "copied from",
    "tokens",
    "targets",
    "group",
    "results",
)

# The classes keep MathJax from typesetting what lies between two dollar signs.
PAGE = jinja2.Template(
    """<div class="aqstore tex2jax_ignore mathjax_ignore">
<p><strong>{{ name }}</strong>: {{ size }}</p>
<table>
{% for label, text in facts.items() if text %}
<tr><th style="{{ left }}">{{ label }}</th><td style="{{ left }}">{{ text }}</td></tr>
{% endfor %}
</table>
{% for header, lines in tables %}
<table>
<thead><tr>{% for cell in header %}<th style="{{ left }}">{{ cell }}</th>{% endfor %}</tr></thead>
{% for line in lines %}
<tr>{% for cell in line %}<td style="{{ left }}">{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table>
{% endfor %}
{% if fault %}<p>Its rows cannot be read: {{ fault }}</p>{% endif %}
</div>""",
    autoescape=True,
    trim_blocks=True,
)

Table = tuple[list[str], list[list[str]]]  # a header, and lines


def summary_html(store: Store) -> str:
    """What a store, a selection or its tokens hold, and the first few rows."""
    tables, fault = [_arrays(store)], None
    try:
        tables += [_first_rows(store)] if len(store) else []
    except (AqstoreError, OSError) as error:  # the rest is still worth seeing
        fault = str(error)
    return PAGE.render(
        name=store.name,
        size=_size(store),
        facts=_facts(store),
        tables=tables,
        fault=fault,
        left="text-align: left; white-space: pre-wrap",
    )


def _size(store: Store) -> str:
    whole, unit = store.manifest.rows, "tokens" if isinstance(store, TokenStore) else "rows"
    return (
        f"{len(store):,} {unit}" if len(store) == whole else f"{len(store):,} of {whole:,} {unit}"
    )


def _facts(store: Store) -> dict[str, str]:
    """Of the whole store, as `aqstore info` gives them, but with a selection's own columns."""
    whole = store.prompts if isinstance(store, TokenStore) else store
    said = {name: text for name, text in facts(summarise(whole.manifest)).items() if name in FACTS}
    return said | {"columns": listing(map(_short, store.manifest.columns), 40)}


def _arrays(store: Store) -> Table:
    lines = [
        [
            array.site,
            array.pool,
            layer_ranges(array.layers),
            f"{array.width:,}" + (f" in {array.heads} heads" if array.heads else ""),
        ]
        for array in store.arrays()
    ]
    return ["site", "pool", "layers", "width"], lines


def _first_rows(store: Store) -> Table:
    """Those of the first few that lie in one segment. Of tokens, only their own columns."""
    tokens = isinstance(store, TokenStore)
    sizes = [(part.tokens or 0) if tokens else part.rows for part in store.manifest.segments]
    firsts, positions = np.cumsum([0, *sizes]), store.positions[:SHOWN_ROWS]
    segment = int(np.searchsorted(firsts, positions[0], side="right")) - 1
    positions = positions[positions < firsts[segment + 1]]
    table: pa.Table = store.tables.read(TOKENS if tokens else ROWS, segment)
    table = table.select(table.column_names[:SHOWN_COLUMNS]).take(positions - firsts[segment])
    rows = zip(positions, table.to_pylist(), strict=True)
    lines = [[str(position), *map(_short, row.values())] for position, row in rows]
    return ["", *map(_short, table.column_names)], lines


def _short(value: object) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else as_text(value)
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…"
