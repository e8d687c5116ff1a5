"""Fisheye rigs: from their calibration and frames to depth and a stitched panorama."""

from .depth import BAND, Chart, DepthFinder, check_width, index_error, scores, within_range
from .generated import generate, make_rig, record, varied_rig, write_rig
from .job import DepthReport, check_rig, load_method, rig_depth
from .plain import PlainSweep
from .poses import Check, check
from .recording import Recording, open_data_set, open_rig
from .rig import Capture, Fisheye, Rig, Views
from .stitching import point_cloud, stitch

__all__ = [
    "BAND",
    "Capture",
    "Chart",
    "Check",
    "DepthFinder",
    "DepthReport",
    "Fisheye",
    "PlainSweep",
    "Recording",
    "Rig",
    "Views",
    "check",
    "check_rig",
    "check_width",
    "generate",
    "index_error",
    "load_method",
    "make_rig",
    "open_data_set",
    "open_rig",
    "point_cloud",
    "record",
    "rig_depth",
    "scores",
    "stitch",
    "varied_rig",
    "within_range",
    "write_rig",
]
