"""Probing keeps equal prompts in one fold, so a merge must have them all in one column."""

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.store.manifest import CHAT_TEXT
from aqstore.workflows.inputs import Input


def with_one_text_column(inputs: list[Input]) -> list[Input]:
    """That of the first store that has prompts."""
    named = [each for each in inputs if each.text_column]
    for each in named:
        if (own := each.text_column) != (text := named[0].text_column):
            if CHAT_TEXT in (own, text):
                raise AqstoreError(
                    f"Of {named[0].name} and {each.name}, one has conversations and the other "
                    "plain prompts. Extract both from conversations."
                )
            if text in each.manifest.columns:
                raise AqstoreError(
                    f"The prompts are the column '{text}' in {named[0].name} and '{own}' in "
                    f"{each.name}, which has a '{text}' too. Extract both from the same column."
                )
            log.info(f"The prompts of {each.name} go from the column '{own}' to '{text}'.")
    text = named[0].text_column if named else None
    return [each.with_text_in(text) for each in inputs]
