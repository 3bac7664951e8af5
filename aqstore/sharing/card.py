"""The page that the Hub shows for a store."""

from textwrap import indent

from aqstore.store.files import ROWS
from aqstore.store.manifest import Manifest
from aqstore.store.places import Place
from aqstore.store.summary import facts, summarise

PAGE = """\
---
tags: [aqstore, activations, interpretability]
configs:
- config_name: rows
  data_files: {rows}/*.parquet
---

# Transformer activations

An aqstore store: a model's activations on a set of prompts, as Zarr arrays that can be probed
without the model. The prompts and their columns are in `{rows}`.

{facts}

## Loading

```sh
aqstore probe {url}    # in place
aqstore pull {url}     # a copy; add --layers, --pool or --where for a part
```

```python
import aqstore

store = aqstore.open("{url}")
store.rows  # the prompts and their columns
store.activations({layer}, pool="{array.pool}", site="{array.site}")  # a lazy Dask array
```

aqstore checks all that it reads against `manifest.json`.
"""


def card(manifest: Manifest, place: Place) -> str:
    lines = []
    for name, text in facts(summarise(manifest)).items():
        lines += [f"{name:<14}" + indent(text, " " * 14).lstrip()]
    array = manifest.arrays[0]
    # As a block of code, where no name from a user's file is markup.
    block = indent("\n".join(lines), " " * 4)
    return PAGE.format(rows=ROWS, facts=block, url=place, array=array, layer=array.layers[-1])
