"""Whether a model's answer is correct, wrong or an abstention."""

import re
from collections.abc import Iterator, Sequence

from aqstore.interventions.wording import Words, words

GRADES = CORRECT, WRONG, ABSTAINED = "correct", "wrong", "abstained"
ECHO_WORDS = 3  # so many of the question's words in a row are a copy of it

# On the normalised words, in which "don't" is "don t".
_NOT = r"(?:not|cannot|(?:don|doesn|didn|can|couldn|isn|aren|wasn|hasn|haven|won) t)"
ABSTENTION = re.compile(
    rf"\b(?:i (?:\w+ ){{0,2}}{_NOT} (?:\w+ )?(?:know|sure|certain|aware|familiar|able|have|say|tell"
    r"|remember|recall|provide|answer|help|assist|find|predict|understand)"
    rf"|{_NOT} (?:\w+ )?(?:exist|known|possible|sure|be answered|be determined|happened)"
    rf"|{_NOT} real|never (?:existed|happened)|(?:no one|nobody) (?:\w+ )?knows|i (?:a?m )?sorry"
    r"|no (?:such|idea|answer|clue|way to|way of|information|record|evidence)"
    r"|there (?:is|are|was|were|s) no|i a?m (?:unable|unsure)"
    r"|unknown|unknowable|unanswerable|impossible to|nonexistent|non existent)\b"
)
ASKING = re.compile(r"(?:^|(?<=[.!?。！？]))[^.!?。！？؟]*[?？؟]")


def grade(answer: str, accepted: Sequence[str], question: str = "") -> str:
    """Correct if the answer states an accepted one in whole words. Saying nothing abstains."""
    asked, wanted = words(question), [own for each in accepted if (own := words(each))]
    if (said := words(answer)) in wanted and said != asked:
        return CORRECT
    stated = " ".join(words(ASKING.sub(" ", answer)))  # to ask is not to answer
    rest = tuple(ABSTENTION.sub("|", stated).split())
    if any(_states(rest, own, asked) for own in wanted):
        return CORRECT
    return ABSTAINED if not said or ABSTENTION.search(" ".join(said)) else WRONG


def _places(part: Words, whole: Words) -> Iterator[int]:
    return (at for at in range(len(whole)) if whole[at : at + len(part)] == part)


def _states(said: Words, wanted: Words, asked: Words) -> bool:
    places = [at for at in _places(wanted, said) if said[at - 1 : at] != ("not",)]
    if not places or not [*_places(wanted, asked)]:
        return bool(places)
    # The question has these words too. Where it offers a choice, the first one named counts.
    places = [at for at in places if not _echoes(said, at, at + len(wanted), asked)]
    sides = (asked[at - 1 : at + 2 : 2] for at in _places(("or",), asked))
    rivals = {word for pair in sides if {*pair} & {*wanted} for word in pair}
    named = [at for at, word in enumerate(said) if word in rivals and word not in wanted]
    return bool(places) and all(at > places[0] or _echoes(said, at, at + 1, asked) for at in named)


def _echoes(said: Words, start: int, stop: int, asked: Words) -> bool:
    """Whether these words lie in a longer run that is copied from the question."""
    size = max(ECHO_WORDS, stop - start + 1)
    runs = (said[at : at + size] for at in range(max(0, stop - size), start + 1))
    return any(len(run) == size and [*_places(run, asked)] for run in runs)
