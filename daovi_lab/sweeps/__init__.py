"""Run a notebook for every arm and seed of a file, and compare the arms."""

from .job import rehearse, sweep
from .results import Results

__all__ = ["Results", "rehearse", "sweep"]
