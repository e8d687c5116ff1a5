"""Pictures, tables and the 360° viewer. None of them needs a running kernel once it is shown."""

from .panels import Gallery, Table, comparison, comparison_video
from .pictures import BLUE, GREEN, RED, YELLOW, Heat, aim_at, as_globe, flow_colours, flow_key, tinted
from .viewer import Viewer

__all__ = [
    "BLUE",
    "GREEN",
    "RED",
    "YELLOW",
    "Gallery",
    "Heat",
    "Table",
    "Viewer",
    "aim_at",
    "as_globe",
    "comparison",
    "comparison_video",
    "flow_colours",
    "flow_key",
    "tinted",
]
