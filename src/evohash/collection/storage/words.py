"""Cutting a text into the words that the keyword index holds, and a query into those to look up.

A row leaves the index by naming its words again, so they are part of the stored format. That is why they follow the
tables of Unicode 3.2, which every Python carries, and not those of the Python at hand.
"""

import re
from itertools import pairwise
from typing import NamedTuple
from unicodedata import ucd_3_2_0 as unicode

SIGNS_IN_WORDS = "+#._"
NEAR_MISS = 0.25  # what a row scores for the pieces of a code, as in "AB 1234" or "AB-1234-X", if it lacks the code
MOST_PIECES = 32

_JOINERS = "-._/'"
_SPELLED = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"}
_SPELLED |= dict.fromkeys("\u2018\u2019\u02bb\u02bc", "'") | dict.fromkeys("\u2010\u2012\u2013\u2212", "-")
# Accents, the optional vowels of Hebrew and Arabic, and the selectors of glyphs. Other scripts spell with their marks.
_OPTIONAL = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670\u00ad\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
_EMOJI = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
# Of the characters that came after Unicode 3.2, these are no letters, and these have a letter case that is settled.
_LATER_SIGNS = re.compile("[\u2000-\u2bff\u2e00-\u33ff\ufe10-\uffff\U0001f000-\U0001fbff\U000e0000-\U0010ffff]")
_LATER_CASES = re.compile("[\u0220-\u052f\u1c90-\u1cbf\u1e00-\u1eff]")

_HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# Thai, Lao, Burmese, Korean (whose particles cling to the word), Khmer, kana and bopomofo
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u312f\u31f0-\u31ff{_HAN}"
_MARKS = "".join(each for each in map(chr, range(0xE00, 0x1800)) if unicode.category(each)[0] == "M")
_CHARACTER = re.compile(f".[{_MARKS}\u1160-\u11ff\u3099\u309a]*")
_LONE_HAN = re.compile(f"(?<![{_HAN}])[{_HAN}](?![{_HAN}])")

_LETTER = rf"[^\x00-/:-`{{-\x7f{_UNSPACED}]"  # or digit, in folded text
_PART = rf"[a-z](?:\+\+|#(?![a-z])|\+(?!{_LETTER}))|{_LETTER}+"  # C++, C# and A+ are not C and A
_RUN_OR_WORD = re.compile(f"([{_UNSPACED}]+)|((?:{_PART})(?:[{_JOINERS}](?:{_PART}))*)")
_PIECE = re.compile(f"[0-9]+|[^{_JOINERS}0-9]+")
_JOINER, _DIGIT = re.compile(f"[{_JOINERS}]"), re.compile("[0-9]")
_BETWEEN_DIGITS = re.compile(f"(?<=[0-9])[{_JOINERS}](?=[0-9])")


class Term(NamedTuple):
    """A word to look up, if any. Rows without it score `weight` times as much if they have the words of `sequence`."""

    word: str
    sequence: tuple[str, ...] = ()
    weight: float = 1


class _Folding(dict[int, str]):
    """For `str.translate`: lower case and no accents, and a space for whatever is no part of a word."""

    def __missing__(self, code: int) -> str:
        folded = "".join(map(_folded, unicode.normalize("NFKD", character := chr(code))))
        # Or "Acme™" would be the word "acmetm".
        self[code] = folded = f" {folded} " if unicode.category(character) == "So" else folded
        return folded


def _folded(character: str) -> str:
    category = unicode.category(character)
    if _OPTIONAL.match(character) or category == "Cf":
        return ""
    if _EMOJI.match(character):
        return f" {character} "
    if category == "Cn":
        return (
            " "
            if _LATER_SIGNS.match(character)
            else character.casefold()
            if _LATER_CASES.match(character)
            else character
        )
    if category == "Nd":
        return str(unicode.decimal(character, character))
    if (lower := character.casefold()) in _SPELLED:
        return _SPELLED[lower]
    return lower if category[0] in "LMN" or character in _JOINERS + SIGNS_IN_WORDS else " "


_FOLDING = _Folding()


def words_of(text: str) -> list[str]:
    """A word with joints gives its pieces and then itself. Text without spaces gives its pairs and its characters."""
    words = []
    for run, word in _RUN_OR_WORD.findall(text.translate(_FOLDING)):
        if run:
            words += _pairs(characters := _CHARACTER.findall(run)) + characters
        elif (word.isascii() and word.isalpha()) or len(pieces := _PIECE.findall(word)) == 1:
            words.append(word)
        else:
            words += [*pieces, _whole(word)]
    return words


def terms_of(query: str) -> list[Term]:
    """Each once. A code, which is a word with digits, is not found by just some of its pieces."""
    terms: list[Term] = []
    for run, word in dict.fromkeys(_RUN_OR_WORD.findall(query.translate(_FOLDING))):
        if run:
            pairs = _pairs(characters := _CHARACTER.findall(run))
            terms += map(Term, (pairs or characters) + _LONE_HAN.findall(run))
            if 1 < len(pairs) <= MOST_PIECES:
                terms.append(Term("", tuple(pairs), len(pairs)))
        elif len(pieces := _PIECE.findall(word)) == 1:
            terms.append(Term(word))
        elif _DIGIT.search(word):
            terms.append(Term(_whole(word), tuple(pieces) if len(pieces) <= MOST_PIECES else (), NEAR_MISS))
        else:
            terms += map(Term, [*pieces, _whole(word)])
    return list(dict.fromkeys(terms))


def _pairs(characters: list[str]) -> list[str]:
    return [first + second for first, second in pairwise(characters)]


def _whole(word: str) -> str:
    """AB-1234 is AB1234, but 2.1 is not 21. A code's last sign keeps the stemmer from taking the s off X100s."""
    whole = _JOINER.sub("", _BETWEEN_DIGITS.sub(" ", word)).replace(" ", ".")
    return f"{whole}_" if _DIGIT.search(word) else whole
