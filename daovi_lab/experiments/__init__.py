"""Metrics, and the evaluation of methods on frozen clips and masks."""

from .evaluation import Evaluation
from .experiment import Experiment
from .intervals import Interval
from .job import DEFAULT_METHODS, evaluate, export_test_set, named_methods
from .metrics import METRICS, frame_scores, frechet_distance, score_clip
from .stereo_experiment import StereoExperiment, score_rig_method

__all__ = [
    "DEFAULT_METHODS",
    "METRICS",
    "Evaluation",
    "Experiment",
    "Interval",
    "StereoExperiment",
    "evaluate",
    "export_test_set",
    "frame_scores",
    "frechet_distance",
    "named_methods",
    "score_clip",
    "score_rig_method",
]
