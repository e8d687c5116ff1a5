"""Flow on the sphere: measured from the visible pixels, completed inside the holes."""

from . import evidence
from .complete import complete, estimate_motion
from .consistency import euclidean_consistent, geodesic_error, round_trip
from .depth import complete_depth, depth_from_motion, depth_guesses, to_nearness
from .depth_sources import DepthModel, DepthSource, find_depth, measure_depth
from .estimators import ESTIMATORS, FlowEstimator, brightness, dis, find_estimator
from .evidence import LEVEL
from .fields import Motion, destinations, flow_to, from_pixels, then_turn, to_pixels, warp
from .guesses import flow_guesses, log_scale, refine_motion
from .measure import Measured, measure
from .survey import Survey, Travel, fit_travel

__all__ = [
    "ESTIMATORS",
    "LEVEL",
    "DepthModel",
    "DepthSource",
    "FlowEstimator",
    "Measured",
    "Motion",
    "Survey",
    "Travel",
    "brightness",
    "complete",
    "complete_depth",
    "depth_from_motion",
    "depth_guesses",
    "destinations",
    "dis",
    "estimate_motion",
    "euclidean_consistent",
    "evidence",
    "find_depth",
    "find_estimator",
    "fit_travel",
    "flow_guesses",
    "flow_to",
    "from_pixels",
    "geodesic_error",
    "log_scale",
    "measure",
    "measure_depth",
    "refine_motion",
    "round_trip",
    "then_turn",
    "to_nearness",
    "to_pixels",
    "warp",
]
