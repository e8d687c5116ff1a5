"""What the lessons need beside the package: their parameters, clips, plots and checks."""

from .._support.parameters import start
from . import plots
from .clips import KnownFilm, by_latitude, known_film
from .exercises import check
from .inside import recording, taps_at
from .monitor import Monitor
from .verdicts import claim, same

__all__ = [
    "KnownFilm",
    "Monitor",
    "by_latitude",
    "check",
    "claim",
    "known_film",
    "plots",
    "recording",
    "same",
    "start",
    "taps_at",
]
