"""Several names in one piece of text. The command line imports this before pandas."""

from collections.abc import Container, Iterable


def split_at(mark: str, text: str) -> list[str]:
    """Split outside brackets and backticks: `y~C(g, ref="a")=1` has two parts at =."""
    parts, depth, quoted = [""], 0, False
    for character in text:
        quoted ^= character == "`"
        if not quoted:
            depth += (character in "([") - (character in ")]")
        if character == mark and depth <= 0 and not quoted:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def comma_names(texts: Iterable[str], known: Container[str] = ()) -> list[str]:
    """The names in each A,B,C. One with a comma is `known`, or is in backticks."""

    def bare(name: str) -> str:
        quoted = name.count("`") == 2 and name[0] == name[-1] == "`"
        return name[1:-1] if quoted and name not in known else name

    def split(text: str) -> list[str]:
        if text in known:
            return [text]
        # A column's name may have a bracket or a backtick that is never closed.
        plain = [name.strip() for name in text.split(",")]
        return plain if all(n in known for n in plain) else split_at(",", text)

    return [bare(name) for text in texts for name in split(text) if name]


def names_among(equations: Iterable[str], columns: Iterable[str] = ()) -> set[str]:
    """The columns and the names in backticks: all that may hold a comma."""
    return {*columns, *(name for text in equations for name in text.split("`")[1::2])}
