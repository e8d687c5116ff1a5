"""Flow on the sphere: estimated from the visible pixels, and completed inside the holes. Start with `fields`."""

from . import lucas_kanade
from .completion import complete, estimate_motion
from .depth import CoarseFlow, EgoMotion, depth_from_motion, fit_ego_motion, to_nearness
from .depth_sources import DepthModel, DepthSource, find_depth, measure_depth
from .estimators import ESTIMATORS, FlowEstimator, dis, find_estimator
from .fields import (
    Motion,
    destinations,
    euclidean_consistent,
    flow_to,
    from_pixels,
    geodesic_error,
    pixel_error,
    round_trip,
    then_turn,
    to_pixels,
    warp,
)
from .learned_completion import DEGREES, complete_depth, depth_candidates, flow_candidates, log_scale, refine_motion
from .lucas_kanade import LEVEL, brightness
from .pair_flow import measure, measure_batch, measure_clip
from .refinement import PairFlow, cross_correlation

__all__ = [
    "DEGREES",
    "ESTIMATORS",
    "LEVEL",
    "CoarseFlow",
    "DepthModel",
    "DepthSource",
    "EgoMotion",
    "FlowEstimator",
    "Motion",
    "PairFlow",
    "brightness",
    "complete",
    "complete_depth",
    "cross_correlation",
    "depth_candidates",
    "depth_from_motion",
    "destinations",
    "dis",
    "estimate_motion",
    "euclidean_consistent",
    "find_depth",
    "find_estimator",
    "fit_ego_motion",
    "flow_candidates",
    "flow_to",
    "from_pixels",
    "geodesic_error",
    "log_scale",
    "lucas_kanade",
    "measure",
    "measure_batch",
    "measure_clip",
    "measure_depth",
    "pixel_error",
    "refine_motion",
    "round_trip",
    "then_turn",
    "to_nearness",
    "to_pixels",
    "warp",
]
