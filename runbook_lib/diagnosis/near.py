"""The lines that come nearest to a phrase that is not found as typed."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from rapidfuzz import fuzz, process

from runbook_lib.gate.phrase import UNSPACED, Line, Phrase, excerpt

_LINES_OFFERED = 5
_GOOD_ENOUGH = 0.35  # of the phrase's weight: about its rarest word in three
_ALIKE = 76  # of 100: one slip in five letters
_PART_OF_A_WORD = 85  # what it counts to stand inside a longer word, as in a compound
_LONGEST_WEIGHT = 8
_STEM, _STEMS = 5, 3
_WORD = re.compile(
    rf"[{UNSPACED}]+|[^\s{UNSPACED}!-/:-@\[-`{{-\xbf\u2010-\u2027\u3000-\u303f\uff00-\uff0f\uff1a-\uff1f]+"
)
_ACCENT = re.compile("[\u0300-\u036f]")


def nearest(phrase: Phrase, lines: Iterable[Line]) -> list[Line]:
    """The best first, and of equals the earlier. A line counts by how much of the phrase's rarer words it holds."""
    candidates, terms = list(lines), _terms(phrase)
    tokens = {token for line in candidates for token in line.text.split()}
    meanings = _meanings(terms, tokens)
    held: list[tuple[Line, dict[str, tuple[float, str]]]] = []
    for line in candidates:
        if hits := meanings.keys() & line.text.split():
            # Sorted, so that the best token for a term is the one that stays.
            matches = sorted((likeness, token, term) for token in hits for term, likeness in meanings[token].items())
            held.append((line, {term: (likeness, token) for likeness, token, term in matches}))

    frequency = Counter(term for _, found in held for term in found)
    rarity = {term: math.log(1 + len(candidates) / max(frequency[term], 1)) for term in terms}
    weights = {term: min(len(term), _LONGEST_WEIGHT) * rarity[term] for term in terms}
    scores: dict[str, tuple[float, float]] = {}
    offered: dict[str, Line] = {}
    for line, found in held:
        share = sum(weights[term] * likeness for term, (likeness, _) in found.items()) / sum(weights.values()) / 100
        if share >= _GOOD_ENOUGH:
            text = excerpt(line.text, found[max(found, key=weights.__getitem__)][1].lower())
            offered.setdefault(text, line._replace(text=text))
            scores[text] = round(share, 2), fuzz.partial_ratio(phrase.text, text.lower())
    return [offered[text] for text in sorted(scores, key=scores.__getitem__, reverse=True)[:_LINES_OFFERED]]


def stems(phrase: Phrase) -> list[bytes]:
    """A few pieces by which to pick messages out of raw transcripts, where only ASCII can be lower-cased."""
    longest = sorted(_terms(phrase, fold=False), key=len, reverse=True)[:_STEMS]
    pieces = (term[1:] if len(term) > _STEMS and not term[0].isascii() else term for term in longest)
    return list(dict.fromkeys(piece[:_STEM].encode(errors="replace") for piece in pieces))


def _terms(phrase: Phrase, *, fold: bool = True) -> list[str]:
    """Its words; in a script without spaces, each pair of characters. Short words count only where all are."""
    terms = []
    for word in _WORD.findall(_folded(phrase.text) if fold else phrase.text):
        is_unspaced = re.match(f"[{UNSPACED}]", word)
        terms += [word[n : n + 2] for n in range(max(len(word) - 1, 1))] if is_unspaced else [word]
    telling = [term for term in terms if len(term) > 2 or not term.isascii() or term.isdigit()]
    return list(dict.fromkeys(telling or terms))


def _meanings(terms: Sequence[str], tokens: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each token that resembles any term, how like each of them it is, out of 100."""
    spellings: dict[str, list[str]] = {}
    for token in tokens:
        for word in _WORD.findall(_folded(token)):
            spellings.setdefault(word, []).append(token)
    words = list(spellings)
    meanings: dict[str, dict[str, float]] = {}
    for term in terms:
        alike = process.extract(term, words, scorer=fuzz.ratio, score_cutoff=_ALIKE, limit=None)
        likeness = {word: score for word, score, _ in alike}
        if len(term) > 3 or not term.isascii():
            likeness |= {word: max(likeness.get(word, 0), _PART_OF_A_WORD) for word in words if term in word}
        for word in sorted(likeness, key=likeness.__getitem__):
            for token in spellings[word]:
                meanings.setdefault(token, {})[term] = likeness[word]
    return meanings


def _folded(text: str) -> str:
    """Case and accents do not count."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold())))
