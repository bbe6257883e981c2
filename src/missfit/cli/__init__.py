"""The `missfit` command. It handles arguments; the library does the work."""

from missfit.cli.app import main

__all__ = ["main"]
