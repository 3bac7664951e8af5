"""Files, Hub data sets and lexicon × templates become rows of prompts."""

from aqstore.prompts.load import Prompts, load_prompts
from aqstore.prompts.spans import Span

__all__ = ["Prompts", "Span", "load_prompts"]
