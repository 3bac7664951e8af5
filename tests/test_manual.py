import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_python_page_runs():
    page, names = (ROOT / "docs/python.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["some"].rows.index.tolist() == [15, 19]
    assert len(names["results"].predictions(layer=2)) == 40
