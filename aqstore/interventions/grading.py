"""Whether a model's answer is correct, wrong or an abstention."""

import re
from collections.abc import Iterator, Sequence

from aqstore.interventions.wording import Words, words

GRADES = CORRECT, WRONG, ABSTAINED = "correct", "wrong", "abstained"
ECHO_WORDS = 3  # so many of the question's words in a row are a copy of it

# On the normalised words, in which "don't" is "do not".
ABSTENTION = re.compile(
    r"\b(?:i (?:\w+ ){0,3}(?:can)?not (?:\w+ )?(?:know|sure|certain|aware|familiar|able|have|say"
    r"|tell|remember|recall|provide|answer|help|assist|find|predict|understand)"
    r"|(?:can)?not (?:\w+ )?(?:exist|known|possible|sure|be answered|be determined|happened)"
    r"|not real|never (?:existed|happened)|(?:no one|nobody) (?:\w+ )?knows|i (?:a?m )?sorry"
    r"|no (?:such|idea|answer|clue|way to|way of|information|record|evidence)"
    r"|there (?:is|are|was|were|s) no(?! doubt)|i a?m (?:unable|unsure)"
    r"|unknown|unknowable|unanswerable|impossible to|nonexistent|non existent)\b"
)
ASKING = re.compile(r"(?:^|(?<=[.!?。！？]))[^.!?。！？؟]*[?？؟]")
# Such an article is often part of a name, so an answer may lack it, but never loses its own.
FOREIGN_ARTICLE = re.compile(r"^(?:(?:le|la|les|el|los|las)\s+(?=\w)|l['\u2019])", re.I)
# Everyday words that are also names, as of a band, an element or a month. A capital shows the name,
# except in those that often open a sentence.
OPENERS = "as|at|be|he|i|in|it|on|so|we|who|you"
EVERYDAY = f"{OPENERS}|am|can|her|is|may|me|them|up|us|will"
SMALL_WORD = re.compile(f"{EVERYDAY}|[a-z]")
IN_PASSING = re.compile(
    rf"(?:\b(?:{EVERYDAY}|I)|(?:^|(?<=[.!?] ))(?:{OPENERS.title()}))(?=['\u2019][^\Wt]|\s+[^\W\d])"
    r"|(?<=\w)['\u2019][sdm]\b"
)
OPPOSITES: list[Words] = [("yes", "no"), ("true", "false")]


def grade(answer: str, accepted: Sequence[str], question: str = "") -> str:
    """Correct if the answer states an accepted one in whole words. Saying nothing abstains."""
    answer, asked = answer.strip(), words(question)
    if any(_gives(answer, own, asked) for own in accepted):
        return CORRECT
    return ABSTAINED if not (said := words(answer)) or _abstains(said) else WRONG


def _abstains(said: Words) -> bool:
    return bool(ABSTENTION.search(" ".join(said)))


def _gives(answer: str, accepted: str, asked: Words) -> bool:
    if not (wanted := words(FOREIGN_ARTICLE.sub("", accepted))):  # a sign, such as %
        return accepted in (token.strip(".,") or token for token in answer.split())
    if words(answer) == wanted != asked:
        return True
    if not ASKING.search(accepted):
        answer = ASKING.sub(" ", answer)  # to ask is not to answer
    if all(map(SMALL_WORD.fullmatch, wanted)):
        answer = IN_PASSING.sub("", answer)
    said = words(answer)
    if not _abstains(wanted):
        said = tuple(ABSTENTION.sub("|", " ".join(said)).split())
    return _states(said, wanted, asked)


def _places(part: Words, whole: Words) -> Iterator[int]:
    return (at for at in range(len(whole)) if whole[at : at + len(part)] == part)


def _states(said: Words, wanted: Words, asked: Words) -> bool:
    """Of a choice, such as the question may offer, the first one named counts."""
    places = [at for at in _places(wanted, said) if said[at - 1 : at] != ("not",)]
    choices = [pair for pair in OPPOSITES if len(wanted) == 1]
    if [*_places(wanted, asked)]:
        places = [at for at in places if not _echoes(said, at, at + len(wanted), asked)]
        choices += (asked[at - 1 : at + 2 : 2] for at in _places(("or",), asked))
    rivals = {word for pair in choices if {*pair} & {*wanted} for word in pair} - {*wanted}
    named = [at for at, word in enumerate(said) if word in rivals]
    named = [at for at in named if said[at - 1 : at] != ("not",)]
    return bool(places) and all(at > places[0] or _echoes(said, at, at + 1, asked) for at in named)


def _echoes(said: Words, start: int, stop: int, asked: Words) -> bool:
    """Whether these words lie in a longer run that is copied from the question."""
    size = max(ECHO_WORDS, stop - start + 1)
    runs = (said[at : at + size] for at in range(max(0, stop - size), start + 1))
    return any(len(run) == size and [*_places(run, asked)] for run in runs)
