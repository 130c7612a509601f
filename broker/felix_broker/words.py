"""The terms by which a text is found, and BM25 over them. Memory, `semantic:N` and tool retrieval share these."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(
    rf"[{_UNSPACED}]+|[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+|\p{{Extended_Pictographic}}", regex.VERSION1
)
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_IS_A_WORD_ALONE = regex.compile(r"[\p{Han}\p{Hangul}]")
_ACCENT = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{M}+")
_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_ORDINAL = regex.compile(r"0*([0-9]+)(?:st|nd|rd|th)?")
_WORD_CHARS = 64
_SATURATION, _LENGTH_SHARE = 0.9, 0.3

_COMMON = """
a about after again all also am an and any are as at be because been before being both but by can could d did do does
doing for from had has have having he her here hers him his how i if in into is it its just ll m me might more most my
no nor not of off on once only or other our out over own re s same she should so some such t than that the their them
then there these they this those through to too under until up us ve very was we were what when where which while who
whom whose why will with would you your
"""
# A stemmer leaves these apart from their plain forms.
_IRREGULAR = """
become became,begin began begun,break broke broken,bring brought,build built,buy bought,catch caught,child children,
choose chose chosen,come came,draw drew drawn,drive drove driven,eat ate eaten,fall fell fallen,feel felt,find found,
fly flew flown,forget forgot forgotten,get got gotten,give gave given,go went gone goes,grow grew grown,hear heard,
hold held,keep kept,know knew known,lose lost,make made,man men,meet met,pay paid,person people,run ran,say said,
see saw seen,sell sold,send sent,sing sang sung,sleep slept,speak spoke spoken,spend spent,take took taken,
teach taught,tell told,think thought,throw threw thrown,understand understood,wear wore worn,win won,woman women,
write wrote written
"""
_PLAIN_FORMS = {form: forms[0] for forms in map(str.split, _IRREGULAR.split(",")) for form in forms[1:]}
_STOP_WORDS = frozenset(_COMMON.split())


def terms(text: str) -> list[str]:
    return [term for word in _words(text) for term in _terms_of(word)]


def query_terms(text: str) -> list[str]:
    """Each once. Words such as "the" count only in a query that has no others."""
    words = _words(text)
    telling = [word for word in words if word.lower() not in _STOP_WORDS or (len(word) > 1 and word.isupper())]
    return list(dict.fromkeys(term for word in telling or words for term in _terms_of(word)))


def rarity(having: int, total: int) -> float:
    """Of a term that `having` texts of `total` hold. It is above zero even if they all do."""
    return math.log(1 + (total - having + 0.5) / (having + 0.5))


def strength(count: float, relative_length: float) -> float:
    """Of a term that comes `count` times in a text of this length, where the mean is 1."""
    damping = _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * relative_length)
    return count * (_SATURATION + 1) / (count + damping)


def best(query: Iterable[str], texts: Sequence[Counter[str]]) -> list[int]:
    """Of a few texts that are at hand, each given as its terms, those that fit: best first, and of equals the first."""
    scores, lengths = dict[int, float](), [text.total() for text in texts]
    mean = sum(lengths) / max(len(texts), 1)
    for term in query:
        having = [index for index, text in enumerate(texts) if term in text]
        for index in having:
            score = rarity(len(having), len(texts)) * strength(texts[index][term], lengths[index] / mean)
            scores[index] = scores.get(index, 0) + score
    return sorted(scores, key=lambda index: (-scores[index], index))


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def _terms_of(word: str) -> Sequence[str]:
    if word.isascii() or not _IS_UNSPACED.match(word):
        return _stems(word[:_WORD_CHARS])
    # Where words have no spaces between them, each pair of characters stands in for one.
    pairs = [word[index : index + 2] for index in range(len(word) - 1)]
    return pairs + _IS_A_WORD_ALONE.findall(word) or [word]


@lru_cache(maxsize=100_000)
def _stems(word: str) -> tuple[str, ...]:
    """`getUser` is found as itself, and by either part."""
    parts = _HUMP.split(word)
    return tuple(map(_stem, [word, *parts] if len(parts) > 1 else parts))


def _stem(word: str) -> str:
    import snowballstemmer  # It loads every language, and most swarms never stem a word.

    plain = _ACCENT.sub("", unicodedata.normalize("NFD", word.casefold()))
    if number := _ORDINAL.fullmatch(plain):
        return str(number[1])
    return str(snowballstemmer.stemmer("english").stemWord(_PLAIN_FORMS.get(plain, plain)))
