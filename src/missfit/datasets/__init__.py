"""Small real data sets with gaps, for examples and for trying things out."""

from missfit.datasets.catalogue import describe, load, names

__all__ = ["describe", "load", "names"]
