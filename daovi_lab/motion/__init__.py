"""Flow on the sphere: measured from the visible pixels, completed inside the holes."""

from . import evidence
from .complete import complete, estimate_motion
from .consistency import euclidean_consistent, geodesic_error, round_trip
from .estimators import ESTIMATORS, FlowEstimator, brightness, dis
from .evidence import LEVEL
from .fields import Motion, destinations, flow_to, from_pixels, then_turn, to_pixels, warp
from .measure import Measured, measure

__all__ = [
    "ESTIMATORS",
    "LEVEL",
    "FlowEstimator",
    "Measured",
    "Motion",
    "brightness",
    "complete",
    "destinations",
    "dis",
    "estimate_motion",
    "euclidean_consistent",
    "evidence",
    "flow_to",
    "from_pixels",
    "geodesic_error",
    "measure",
    "round_trip",
    "then_turn",
    "to_pixels",
    "warp",
]
