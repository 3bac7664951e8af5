import re
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[2] / "docs/exchange.md"


def test_the_page_runs():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)), names)
    np.testing.assert_array_equal(names["tensors"]["resid_last_5"], names["values"][:150, 1])
    assert names["table"].num_rows == 200
    assert set(names["predicted"]) == {"right", "wrong"}
