"""Tell identifiers and free text from measurements and categories."""

from __future__ import annotations

import re

import numpy as np

from missfit.data.table import Column
from missfit.numerics.arrays import Array, Index

IDENTIFIER = "is an identifier"

_UNITS = (
    "subject|subj|usubj|patient|pat|pt|person|participant|respondent|resp|case|record"
    "|individual|child|student|user|customer|household|hh|sample|study|row|obs|serial"
)
_NUMBER = "id|no|nr|num|number|code|key"
# Each is matched against a name's words, in lower case and joined by spaces.
_SURE = re.compile(
    rf"id|identifier|uuid|guid|seqn|mrn|ssn|({_UNITS}) ?id|id ({_UNITS})"
)
_LIKELY = re.compile(rf"({_UNITS})( ?({_NUMBER}))?|[a-z]id|id ?({_NUMBER})")
_KEYED = re.compile(r"(.* )?id( .*)?")
_IF_DISTINCT = re.compile(rf"(.* )?({_NUMBER}|name)|index|idx|row ?names?|unnamed 0|")
_MEASURED = re.compile(
    r"\b(age|years?|yr|months?|weeks?|days?|hours?|minutes?|time|period|wave|visit|dose"
    r"|income|salary|wage|price|cost|score|rank|count|size|weight|height|temp\w*)\b"
    r"|^[txyz]( \d+)?$"
)
_PROSE = re.compile(r"\b(comments?|notes?|remarks?|text|description|feedback)\b")
_DATE = re.compile(r"(\d{4}([/-])\d\d?\2\d\d?|\d\d?([./-])\w{1,3}\3\d{4})([ T].*)?")
_NUMERAL = re.compile(r"\s*-?(0|[1-9]\d*)(\.\d+)?\s*")
# A label with more values than this names units, rather than a few groups.
_GROUPS = 20


def why_carried(column: Column) -> str | None:
    """Why a column with two or more observed values says nothing about the others."""
    if column.has_at_most(1):
        return None
    words = _words(column.name)
    if column.levels is None:
        return IDENTIFIER if _numbers_identify(column, words) else None
    labels = [column.label(value) for value in column.distinct[:200]]
    counts = np.unique(column.observed, return_counts=True)[1]
    coded = all(re.search(r"\d", label) and " " not in label for label in labels)
    if _named_identifier(words, counts, coded):
        return IDENTIFIER
    if column.ordered:
        return None
    if all(map(_DATE.fullmatch, labels)):
        return "holds dates"
    wordy = np.mean([len(label.split()) for label in labels]) >= 3
    complete, alone = bool(column.seen.all()), (counts == 1).sum() / counts.sum()
    if len(counts) > _GROUPS:
        lonely = bool(alone > (0.1 if _PROSE.search(words) else 0.6))
    else:
        # Few rows can all differ by chance, so it takes a second sign.
        serial = coded and all(re.search(r"\d{3}", label) for label in labels)
        sign = wordy or serial or _PROSE.search(words) or (complete and len(counts) > 4)
        lonely = bool(alone == 1 and (sign or len(counts) >= 10))
    if not lonely:
        many = len(counts) > max(5 * _GROUPS, counts.sum() / 10)
        return IDENTIFIER if coded and complete and (many or _even(counts)) else None
    if not complete and all(map(_NUMERAL.fullmatch, labels)):
        return "holds numbers stored as text"
    named = coded or (complete and alone == 1 and not wordy)
    return IDENTIFIER if named and not _PROSE.search(words) else "is free text"


def names_groups(column: Column) -> bool:
    """Whether numbers are labels, as those of `site_id` are."""
    words = _words(column.name)
    keyed = _KEYED.fullmatch(words) and not _MEASURED.fullmatch(words.split()[-1])
    return bool(keyed) and is_whole(column.observed)


def is_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def has_identifying_name(name: str) -> bool:
    words = _words(name)
    return any(pattern.fullmatch(words) for pattern in (_SURE, _LIKELY, _KEYED))


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))


def _named_identifier(words: str, counts: Index, coded: bool) -> bool:
    """Whether the name says so, and the counts of the values bear it out."""
    if _SURE.fullmatch(words):
        return True
    distinct = counts.max() == 1 and len(counts) > 2
    if _KEYED.fullmatch(words) and not _MEASURED.fullmatch(words.split()[-1]):
        return bool(distinct or len(counts) > _GROUPS)
    if _LIKELY.fullmatch(words) and coded and not _MEASURED.search(words):
        # Seven values of `pid` in a thousand rows are parties, and not people.
        few_each = len(counts) > 2 and counts.mean() <= 2 * len(counts)
        return bool(distinct or few_each or len(counts) > _GROUPS)
    return bool(distinct and len(counts) > 4 and _IF_DISTINCT.fullmatch(words))


def _numbers_identify(column: Column, words: str) -> bool:
    values = column.observed
    if not is_whole(values):
        return False
    distinct, counts = np.unique(values, return_counts=True)
    if not column.seen.all():
        keyed = _SURE.fullmatch(words) or _KEYED.fullmatch(words)
        return bool(keyed) and _named_identifier(words, counts, coded=True)
    if _named_identifier(words, counts, coded=True):
        return True
    years = distinct[0] >= 1800 and distinct[-1] <= 2100
    if years or distinct[0] < 0 or _MEASURED.search(words):
        return False
    if counts.max() > 1:
        return _even(counts) and int(np.count_nonzero(np.diff(values))) < len(distinct)
    # n measurements spread over a range of r have no tie with chance exp(-n²/2r).
    steps = np.diff(distinct)
    return bool(steps.min() == 1 and len(values) / (2 * steps.mean()) > 9)


def _even(counts: Index) -> bool:
    """Whether many values nearly all have one count, as in a planned set of visits."""
    usual = np.median(counts)
    return bool(len(counts) > _GROUPS and usual > 1 and (counts == usual).mean() >= 0.8)
