"""Makes any text safe to show on a terminal."""

import unicodedata

# Controls, invisible marks such as the ones that reverse a line, halves of surrogate pairs, and line separators.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Persian and emoji need them


def inert(text: str) -> str:
    """`text` on one line, with whatever a terminal would act on spelt out, as in `\\x1b`."""
    return text if text.isprintable() else "".join(map(_inert_character, text))


def _inert_character(character: str) -> str:
    if character in "\t\n\r":
        return " "
    if unicodedata.category(character) in _UNSAFE_CATEGORIES and character not in _JOINERS:
        return character.encode("unicode_escape").decode()
    return character
