"""Metrics, and the evaluation of methods on frozen clips and masks."""

from .evaluation import Evaluation
from .experiment import Experiment
from .frechet import frechet_distance
from .intervals import Interval
from .job import DEFAULT_METHODS, evaluate, export_test_set
from .rigs import score_rig_method
from .scores import METRICS, score_clip
from .similarity import frame_scores

__all__ = [
    "DEFAULT_METHODS",
    "METRICS",
    "Evaluation",
    "Experiment",
    "Interval",
    "evaluate",
    "export_test_set",
    "frame_scores",
    "frechet_distance",
    "score_clip",
    "score_rig_method",
]
