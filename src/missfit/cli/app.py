"""Dispatch a command line, and turn each way it can end into an exit status."""

import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from missfit.cli.compare import compare
from missfit.cli.describe import describe
from missfit.cli.fit import fit
from missfit.cli.impute import impute
from missfit.cli.plan import plan
from missfit.cli.sensitivity import sensitivity
from missfit.cli.terminal import complain
from missfit.errors import MissfitError

BAD_INPUT = 2
# Shells report a process ended by a signal as 128 plus the signal's number.
INTERRUPTED = 130
CLOSED_PIPE = 141

app = App(
    name="missfit",
    help="Regression with missing data, by maximum likelihood from every row.",
    help_format="plaintext",
    version=lambda: version("missfit"),
    default_parameter=Parameter(negative=(), json_list=False, show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.command(describe)
app.command(fit)
app.command(compare)
app.command(impute)
app.command(sensitivity)
app.command(plan)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, by default the process's own, and return its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column name that the terminal cannot show should not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (CycloptsError, MissfitError) as error:
        complain(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        complain("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes again on exit, and would report the same error then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    return int(status or 0)
