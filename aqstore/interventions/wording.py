"""Text as words that can be compared: without case, accents or articles."""

import re
import unicodedata

from aqstore.interventions.numerals import plain_number, with_figures

Words = tuple[str, ...]

# Accents, and the optional vowels of Hebrew and Arabic. Other scripts' marks tell words apart.
MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670\u0640]")
LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})
LETTERS |= str.maketrans({"\u2212": "-", "&": " and "})
# A capital A within a sentence is a name, as of a vitamin.
ARTICLES = re.compile(
    r"(?:\b(?:(?i:the|an)|a)|^A(?!\s+is\b))\s+(?=[\"'\u2018\u201c*$£€]*\w)|\b\u0627\u0644(?=\w\w)"
)
INITIALS = re.compile(r"\b[A-Z]\.(?: ?[A-Z]\.)+(?:[A-Z]\b)?")
MINUS = re.compile(r"(?<!\d )\b(?:minus|negative) (?=\d)")  # a sign, and no subtraction
CONTRACTED_NOT = re.compile(r"n['\u2019]t\b")
# Thai, Lao, Burmese, Khmer, kana, Chinese characters, and Korean, which joins particles to words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"  # \w lacks Indian scripts' vowels
WORD = re.compile(
    r"(?P<number>(?:(?<![\w-])-)?(?:\d{1,3}(?:[, ]\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))"
    r"(?:[.,:/\u2044]\d+)*(?:(?:st|nd|rd|th|s)\b)?)"
    r"|[\u3007零一二三四五六七八九十百千万亿两]+"
    rf"|[{UNSPACED}]|{LETTER}+(?:[+#]+(?!\w))?"
)


def words(text: str) -> Words:
    """In a script without spaces, each character is a word."""
    bare = unicodedata.normalize("NFC", MARKS.sub("", unicodedata.normalize("NFKD", text)))
    bare = INITIALS.sub(lambda own: re.sub("[. ]", "", own[0]) + " ", bare.strip())
    folded = CONTRACTED_NOT.sub(" not", ARTICLES.sub("", bare).casefold()).translate(LETTERS)
    found = [plain_number(word[0]) if word["number"] else word[0] for word in WORD.finditer(folded)]
    return tuple(MINUS.sub("-", " ".join(with_figures(found))).split())
