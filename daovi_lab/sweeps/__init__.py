"""Run a notebook for every arm and seed of a file, and compare the arms."""

from .figures import training_log
from .job import export_training, gather, rehearse, run_one, sweep
from .results import Results

__all__ = ["Results", "export_training", "gather", "rehearse", "run_one", "sweep", "training_log"]
