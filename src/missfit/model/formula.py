"""One equation's text, parsed. formulaic expands the terms; it evaluates nothing."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate

from formulaic import Formula as Parsed
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula

from missfit.errors import LimitError, ModelError
from missfit.model.derived import (
    Composition,
    Gap,
    Indicator,
    Transformed,
    name_of,
    sources,
    with_derived,
    with_variable,
)
from missfit.model.expression import (
    MAX_LENGTH,
    QUOTED,
    Derived,
    Expression,
    column_expression,
    quote,
)

_MAX_CROSSED = 11  # variables multiplied together, which gives 2**11 terms
_DOT = re.compile(r"(?<![\w.)])\.(?![\w.])")
_PLAIN = re.compile(r"[^\W\d_]\w*(\.[^\W\d]\w*)*")
_COMMON = re.compile(r"(?<![\w.])common *\(")
_ALIAS = re.compile(r"_name_(\d+)_")

# A product of factors. Each factor's text is the name that its coefficients get.
Term = tuple[Expression, ...]


@dataclass(frozen=True)
class Formula:
    response: Expression
    terms: tuple[Term, ...]
    intercept: bool = True
    offsets: tuple[Expression, ...] = ()
    trials: str | None = None
    precision: bool = False  # whether the left side is phi(response)
    dotted: str | None = None  # the text, if it has a `.` for the other columns
    at_random: bool = False  # whether the right side is mar()
    held: tuple[Term, ...] = ()  # with coefficients that a sensitivity analysis sets
    part: bool = False  # whether the left side is part(response)
    cells: Term = ()  # categories, in each of whose cells it has its own coefficients
    common: tuple[str, ...] = ()  # the `term_key` of each term that has just one

    @cached_property
    def variable(self) -> str:
        """The response's name: a column, a transformation such as log(y), or a gap."""
        return name_of(self.response)

    @property
    def gap(self) -> Gap | None:
        return self.variable if isinstance(self.variable, Gap) else None

    @property
    def left(self) -> str:
        name = quote(self.variable)
        if self.trials:
            return f"trials({name}, {quote(self.trials)})"
        if self.part:
            return f"part({name})"
        return f"phi({name})" if self.precision else name

    @property
    def factors(self) -> list[Expression]:
        return [factor for term in self._products for factor in term]

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The variables whose values are needed even where they are missing."""
        names = (
            name
            for term in self._products
            for factor in term
            for name in factor.names
            if name not in masked_in(term)
        )
        return tuple(dict.fromkeys(names))

    @property
    def _products(self) -> tuple[Term, ...]:
        offsets = ((offset,) for offset in self.offsets)
        return (self.cells, *self.terms, *self.held, *offsets)

    def __str__(self) -> str:
        terms = (*self.terms, *((offset,) for offset in self.offsets))
        spelt = [":".join(factor.spelling for factor in term) for term in terms]
        spelt = [
            f"common({text})" if term_key(term) in self.common else text
            for term, text in zip(terms, spelt, strict=True)
        ]
        constant = ["common(1)"] * (term_key(()) in self.common)
        right = " + ".join((constant if self.intercept else ["0"]) + spelt)
        return f"{self.left} ~ {'mar()' if self.at_random else right or '1'}"

    def using(self, variable: Transformed) -> Formula:
        """With a transformed response, such as log(y), read as one variable."""
        terms = (tuple(with_variable(f, variable) for f in t) for t in self.terms)
        offsets = (with_variable(offset, variable) for offset in self.offsets)
        return replace(self, terms=tuple(terms), offsets=tuple(offsets))

    def among(self, columns: Sequence[str]) -> Formula:
        """With `.` replaced by the columns that are not on the left side."""
        if self.dotted is None:
            return self
        left = {*sources(self.gap.variable if self.gap else self.variable), self.trials}
        return parse(self.dotted, tuple(name for name in columns if name not in left))


def term_name(term: Term) -> str:
    return ":".join(factor.text for factor in term)


def term_key(term: Term) -> str:
    """The same however the factors are ordered."""
    return ":".join(sorted(factor.text for factor in term)) or "1"


def masked_in(factors: Iterable[Expression]) -> set[str]:
    """The variables of a product that observed() sets to 0 where they are missing."""
    names = (factor.column for factor in factors)
    return {
        n.gap.variable for n in names if isinstance(n, Indicator) and n.gap.observed
    }


@lru_cache(maxsize=256)
def parse(text: str, others: tuple[str, ...] | None = None) -> Formula:
    """Read `left ~ right`; a `.` on the right stands for `others`."""
    if len(text) > MAX_LENGTH:
        raise LimitError(f"A formula is over {MAX_LENGTH:,} characters long. Use `.`.")
    names: list[str] = []

    def alias(name: str) -> str:
        # One spelling for each name, so that `. - x` removes it however x is written.
        if _PLAIN.fullmatch(name) and not keyword.iskeyword(name):
            return name
        if name not in names:
            names.append(name)
        return f"_name_{names.index(name)}_"

    def restore(part: str) -> Expression:
        if found := _ALIAS.fullmatch(part):
            return column_expression(names[int(found[1])])
        spelt = _ALIAS.sub(lambda m: quote(names[int(m[1])]), part)
        return with_derived(Expression(spelt))

    # formulaic would take a column named `1` for the intercept, so it sees aliases.
    plain = QUOTED.sub(lambda m: m[0] if m[1] is None else alias(m[1]), text)
    tilde = QUOTED.sub(lambda m: "_" * len(m[0]), plain).find("~")
    left, right = plain[: max(tilde, 0)].strip(), plain[tilde + 1 :].strip()
    if not left or not right:
        raise ModelError(f"{text!r} is not an equation. Write it as 'y ~ x + z'.")
    formula = _with_left(restore(left), text)
    if re.search(r"(?<![\w.])mar *\(", QUOTED.sub("", right)):
        if formula.gap is None or right.replace(" ", "") != "mar()":
            raise ModelError(
                f"In {text!r}, mar() must be the whole right side of an equation such "
                "as \"missing(y, 'moved') ~ mar()\"."
            )
        return replace(formula, at_random=True)
    dotted = bool(_DOT.search(QUOTED.sub("", right)))
    if dotted:
        rest = " + ".join(map(alias, others or ())) or "1"
        right = _DOT.sub(f"({rest})", right)

    def factors_in(side: str) -> Iterator[Term]:
        for term in _expand(side, text):
            yield tuple(
                column_expression(f.expr)
                if f.eval_method.value == "lookup" and not _ALIAS.fullmatch(f.expr)
                else restore(f.expr)
                for f in term.factors
            )

    right, shared = _without_common(right, text)
    common = [term_key(term) for own in shared for term in factors_in(f"0 + {own}")]
    terms, offsets, intercept = [], [], False
    for factors in factors_in(right):
        is_offset = any((f.call() or [""])[0] == "offset" for f in factors)
        if term_name(factors) == "1" and not factors[0].column:
            intercept = True
        elif not all(f.names for f in factors) or (is_offset and len(factors) > 1):
            raise ModelError(
                f"{term_name(factors)!r} in {text!r} is not a term. Put arithmetic "
                "inside I(), as in I(2 * x), and keep offset() on its own."
            )
        elif is_offset:
            offsets.append(factors[0])
        else:
            terms.append(factors)
    return replace(
        formula,
        terms=tuple(terms),
        intercept=intercept,
        offsets=tuple(offsets),
        dotted=text if dotted and others is None else None,
        common=tuple(common),
    )


def _without_common(right: str, text: str) -> tuple[str, list[str]]:
    """The right side with each common() unwrapped, and what was inside them."""
    inside = []
    while found := _COMMON.search(
        masked := QUOTED.sub(lambda m: "_" * len(m[0]), right)
    ):
        depths = accumulate((c == "(") - (c == ")") for c in masked[found.end() :])
        end = next((k for k, d in enumerate(depths, found.end()) if d < 0), len(right))
        before, after = right[: found.start()], right[end + 1 :]
        own = right[found.end() : end]
        alone = before.rstrip()[-1:] in ("", "+") and after.lstrip()[:1] in (
            "",
            "+",
            "-",
        )
        if not (alone and own.strip() and end < len(right)):
            raise ModelError(
                f"In {text!r}, common() must hold whole terms, as in common(x) or "
                "common(x:z)."
            )
        inside.append(own)
        right = before + own + after
    return right, inside


def _expand(right: str, text: str) -> SimpleFormula:
    if re.search(r"\(\s*[^()]*\|[^()]*\)", re.sub(r"\w\(.*?\)", "", right)):
        raise ModelError(
            f"{text!r} has a random effect, which missfit does not fit. Use cluster= "
            "for standard errors that allow for the grouping."
        )
    crossed = max(len(re.findall(r"(?<!\*)\*(?!\*)", p)) for p in right.split("+"))
    if crossed >= _MAX_CROSSED:
        raise LimitError(
            f"{text!r} crosses over {_MAX_CROSSED} variables. List the terms."
        )
    try:
        parsed = Parsed(right)
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        cause = _ALIAS.sub("...", str(error).partition("\n")[0]).rstrip(".")
        raise ModelError(
            f"{text!r} cannot be read ({cause}). Join terms with +, and put backticks "
            "around names with spaces or signs, as in `blood pressure`."
        ) from None
    if not isinstance(parsed, SimpleFormula):
        raise ModelError(
            f"{text!r} has more than one part. Give a list of equations, such as "
            "['y ~ x', 'phi(y) ~ z']."
        )
    return parsed


def _with_left(left: Expression, text: str) -> Formula:
    if isinstance(left.column, Indicator):
        return Formula(column_expression(left.column.gap), ())
    left = _as_whole(left, text)
    formula = Formula(left, ())
    function, arguments, named = left.call() or (None, [], {})
    if not left.column and any(isinstance(name, Derived) for name in left.names):
        inner = arguments[0].column if function == "phi" else None
        if inner is None or isinstance(inner, Indicator):
            raise ModelError(
                f"The left side of {text!r} cannot be transformed. Write missing(y), "
                "or interval(log(lo), log(hi))."
            )
    if function == "phi" and len(arguments) == 1 and not named:
        return replace(formula, response=_as_whole(arguments[0], text), precision=True)
    if function == "part" and len(arguments) == 1 and arguments[0].column and not named:
        return replace(formula, response=arguments[0], part=True)
    if (
        function == "trials"
        and len(arguments) == 2
        and all(a.column for a in arguments)
    ):
        return replace(formula, response=arguments[0], trials=arguments[1].column)
    if left.column or (function not in (None, "phi", "trials", "part") and left.names):
        return formula
    raise ModelError(
        f"The left side of {text!r} must be a column, a function such as log(y) or "
        "I(y / 100), trials(k, n), phi(y), interval(lo, hi), missing(y), or parts of "
        "a whole such as a + b + c. Put backticks around an odd name."
    )


def _as_whole(left: Expression, text: str) -> Expression:
    """A sum of columns stands for them as the parts of a whole."""
    node, parts = left.tree, list[ast.expr]()
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        parts, node = [node.right, *parts], node.left
    names = [n.id for n in (node, *parts) if isinstance(n, ast.Name)]
    if len(names) <= max(len(parts), 1) or any(isinstance(n, Derived) for n in names):
        return left
    for name in (name for name in names if names.count(name) > 1):
        raise ModelError(f"The left side of {text!r} lists {name!r} twice. Keep one.")
    return column_expression(Composition.of(names))
