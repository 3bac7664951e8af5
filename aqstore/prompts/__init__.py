"""Files, Hub data sets and lexicon × templates become rows of prompts."""

from aqstore.prompts.chat import Conversation
from aqstore.prompts.load import Prompts, load_prompts, usual_targets
from aqstore.prompts.spans import Span
from aqstore.prompts.stream import Stream, stream_prompts
from aqstore.prompts.tables import read_table

__all__ = [
    "Conversation",
    "Prompts",
    "Span",
    "Stream",
    "load_prompts",
    "read_table",
    "stream_prompts",
    "usual_targets",
]
