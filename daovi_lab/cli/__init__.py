"""The `daovi-lab` command. Each subcommand only parses its arguments, and imports what it needs when it runs."""

import signal
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from .._support.errors import InputError
from .._support.process import ENDING_SIGNALS, keep_to_allotted_cores, leave_if_spared
from .course import book, demo, lab, mark
from .experiments import check_device, evaluate, sweep, train
from .removal import info, inpaint
from .rigs import depth, rig


class _Terminated(KeyboardInterrupt):
    """The signal with which a scheduler or a closed terminal ends a job. It saves and clears away as Ctrl-C does."""


def _terminate(number: int, _: object) -> None:
    raise _Terminated(number)


class _Commands(TyperGroup):
    """Prints the notes in which an interrupted job says what it kept. Typer itself would drop them."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as stop:
            print("daovi-lab: stopped.", *getattr(stop, "__notes__", []), file=sys.stderr)
            sys.exit(128 + (stop.args[0] if isinstance(stop, _Terminated) else signal.SIGINT))


app = typer.Typer(
    cls=_Commands,
    help="Remove things from 360° video.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (inpaint, info, depth, rig, train, check_device, evaluate, sweep, demo, lab, book, mark):
    app.command()(command)


def main() -> None:
    """Run the command. Bad input ends in one line on standard error, and status 1."""
    keep_to_allotted_cores()
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    try:
        app(prog_name="daovi-lab")
    except (InputError, OSError) as error:
        sys.exit(f"daovi-lab: {' '.join(str(error).splitlines())}")


def script() -> None:
    """`main`, for a process that does nothing else."""
    try:
        main()
    except SystemExit as ending:
        if not ending.code:
            leave_if_spared()
        raise
