"""Whether a headline is in English, the only language that VADER can score."""

import re
import unicodedata
from collections.abc import Iterable

ENGLISH = r"(?i)^(en|eng|english)([-_ ].*)?$"
"""The ways to name English."""
NOT_ENGLISH = "not English"

# Common short words that are rare in the other group. Shared ones, such as "in" and "van", are in neither.
_ENGLISH_WORDS = re.compile(
    "the|of|to|and|with|after|from|is|are|this|that|you|your|how|what|why|who|says|new|on|by|it|its|his|her|they|"
    "about|over|out|up|be|not|could|have|will|for|at|as",
    re.IGNORECASE,
)
_OTHER_WORDS = re.compile(
    "der|das|und|ist|nicht|mit|von|im|auf|ein|eine|einen|zu|zum|zur|bei|nach|sich|wird|aus|des|dem|gegen|"
    "le|les|la|du|et|une|un|pour|dans|sur|au|aux|est|avec|pas|qui|en|el|del|por|para|una|que|se|y|"
    "il|della|di|che|nel|sono|alla|da|dos|uma|ao|het|een|voor|niet|naar|bij|uit|"
    "og|til|er|af|ikke|med|det|har|fra|efter|och|att|inte|som|av|ett|ja|ei|oli|"
    "nie|na|jest|od|bir|ile|yang|dan|dari|untuk|cu|pe"
)
_WORD = re.compile(r"\w(?:\S*\w)?")
_READ_CHARACTERS = 400


def leaning(title: str) -> int:
    """Above 0 for a title that looks English, below 0 for one that looks otherwise, and 0 if it does not show."""
    words = _WORD.findall(title[:_READ_CHARACTERS])
    english = sum(bool(_ENGLISH_WORDS.fullmatch(word)) for word in words)
    # A capital marks a name, such as Müller or La Paz, which says nothing about the words around it.
    other = sum(bool(_OTHER_WORDS.fullmatch(word)) or (not word.isascii() and _is_foreign(word)) for word in words)
    return english - other


def _is_foreign(word: str) -> bool:
    """Whether a word has a letter that English does not use. It borrows é, as in café, but hardly any other."""
    plain = unicodedata.normalize("NFKC", word)
    unusual = [letter for letter in plain if letter.isalpha() and not letter.isascii() and letter != "é"]
    return bool(unusual) and (plain[0].islower() or not unicodedata.name(unusual[0], "").startswith("LATIN"))


def mostly_other(titles: Iterable[str]) -> bool:
    """True for a file in another language. Its short titles would each pass for English."""
    leanings = [leaning(title) for title in titles if title]
    other = sum(value < 0 for value in leanings)
    return other > sum(value > 0 for value in leanings) and 4 * other >= len(leanings)
