"""A config's YAML. Values stay as they were typed, until their keys say what they are."""

import re
from pathlib import Path
from typing import Any

import yaml

from aqstore.errors import AqstoreError
from aqstore.prompts.text import File

MERGE, NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"
# A config copied from a web page has no-break spaces in its indents, and after its keys.
PASTED_SPACES = re.compile(r"^[ \xa0-]*(?:[\w.-]+:[ \xa0]+)?", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Left to itself, YAML reads `no` as false, `1.10` as 1.1 and `010` as 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in resolvers if tag in (MERGE, NULL)]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        if start  # a value that was forgotten is not a null
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """YAML would also keep the last of two equal keys, and say nothing."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if (name := str(key.value).replace("-", "_")) in seen:
                problem = f"the key {key.value} is given twice. Keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return node


def read_yaml(path: Path) -> Any:
    if not path.is_file():
        raise AqstoreError(f"{path}: no such file. Give a study's YAML file.")
    try:
        text = "".join(File(str(path), str(path.absolute())).blocks())
        text = PASTED_SPACES.sub(lambda found: found[0].replace("\xa0", " "), text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        advice = " Indent with spaces." * ("'\\t'" in problem)
        advice += " Put a path with backslashes in single quotes." * ("escape" in problem)
        raise AqstoreError(f"{path}{line}: {problem}.{advice}") from None
    except (yaml.YAMLError, ValueError):
        raise AqstoreError(f"{path} is not YAML text. Save it as UTF-8.") from None
