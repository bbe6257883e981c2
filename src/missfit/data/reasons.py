"""Why values are missing: the labels in a column of reasons, and what they mean."""

from __future__ import annotations

import re

import numpy as np

from missfit.data.table import Column, Level, level_label

SUFFIX = "__reason"
NOT_APPLICABLE = "not applicable"
# Added to a label that looks like "not applicable", to say that it is not.
HIDDEN_MARK = " (a value exists)"

_LOOK_ALIKE = re.compile(
    r"^(nap|n ?/? ?a|n\.a|niu|iap)\b"
    r"|\b(in|non ?|not )app(l|lic|licable)?\b|\b(does not|doesn.t|did not) apply"
    r"|\b(legitimate|legit|valid|logical|appropriate|routed) skip"
    r"|\b(not in|out of) (scope|universe)|\bnot relevant|^(not |in)eligible"
)


def reason_label(level: Level) -> str:
    """One spelling for 1, 1.0 and "1.0"."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", level_label(level).strip())


def reason_key(label: str) -> str:
    """What labels are compared by: letter case and spacing make no difference."""
    return " ".join(reason_label(label).casefold().replace("_", " ").split())


def looks_inapplicable(label: str) -> bool:
    """Whether the label may mean "not applicable", without being that."""
    key = reason_key(label)
    settled = key == NOT_APPLICABLE or key.endswith(HIDDEN_MARK)
    return not settled and bool(_LOOK_ALIKE.search(key.replace("-", " ")))


def as_reasons(variable: str, column: Column) -> Column:
    """As categories, with the spellings of one label merged."""
    labels = [reason_label(column.label(value)) for value in column.distinct]
    spelt = {reason_key(label): label for label in labels[::-1]}
    order = {key: k for k, key in enumerate(spelt)}
    codes = [order[reason_key(label)] if label else np.nan for label in labels]
    values = np.array([*codes, np.nan])[column.distinct.searchsorted(column.values)]
    return Column(variable + SUFFIX, values, tuple(spelt.values()))
