"""One way to write each number, so that 4,000 is "four thousand", and 4 is neither."""

import re
import unicodedata
from collections.abc import Iterator

SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
SMALL += " fifteen sixteen seventeen eighteen nineteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBERS = {word: value for value, word in enumerate(SMALL.split())}
NUMBERS |= {word: 10 * value for value, word in enumerate(TENS.split(), start=2)}
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
NOT_COUNTING = ("no", "which", "this", "that", "every", "any")  # before "one"
MOST_WORDS = 20  # a model may say "billion" for ever


def plain_number(written: str) -> str:
    """In Western digits, with no separator of thousands and no zero at the end of a fraction."""
    number = re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), written)
    if re.fullmatch(r"-?\d{1,3}([, ]\d{3})+(\.\d+)?", number):
        number = re.sub("[, ]", "", number)
    if decimal := re.fullmatch(r"(-?)(\d*)[.,](\d*?)0*", number):
        return f"{decimal[1]}{decimal[2] or 0}.{decimal[3]}".removesuffix(".")
    return number.replace("\u2044", "/")


def with_figures(words: list[str]) -> Iterator[str]:
    """Each run of English number words, such as "twenty-four" or "4 million", as one figure."""
    at = 0
    while at < len(words):
        value, stop = _number_at(words, at)
        yield str(round(value)) if stop > at else words[at]
        at = max(stop, at + 1)


def _number_at(words: list[str], start: int) -> tuple[float, int]:
    """The number that starts here, and where it stops."""
    before, word, after = ["", *words, ""][start : start + 3]
    if word == "one" and (after == "of" or before in NOT_COUNTING):
        return 0, start
    total, part, at = 0.0, 0.0, start
    if after in SCALES and re.fullmatch(r"\d{1,15}(\.\d+)?", word):
        part, at = float(word), start + 1
    for word in words[at : start + MOST_WORDS]:
        so_far = total + part
        if word in SCALES:
            part = (part or 1) * SCALES[word]
            total, part = (total, part) if word == "hundred" else (total + part, 0)
        elif word in NUMBERS and (at == start or _has_room(so_far, NUMBERS[word])):
            part += NUMBERS[word]
        elif not (word == "and" and at > start and words[at - 1] in SCALES):
            break
        at += 1
    return total + part, at


def _has_room(so_far: float, value: int) -> bool:
    return so_far >= 20 and so_far % (10 if value < 10 else 100) == 0
