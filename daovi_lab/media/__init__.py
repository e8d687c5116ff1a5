"""Video, frame folders and photos, in and out. Stored frames are NumPy arrays (H, W, 3) in RGB."""

from .files import open_any, open_footage
from .footage import Footage, from_array, standardised, to_eight_bits, to_frames, to_tensor
from .images_out import encoded
from .info import describe
from .output import Output, write_footage
from .pictures import Edit, Eye, Frame, Hole, Picture, Pixels, copy_where, edited, holes_in, whole
from .projection import with_layout

__all__ = [
    "Edit",
    "Eye",
    "Footage",
    "Frame",
    "Hole",
    "Output",
    "Picture",
    "Pixels",
    "copy_where",
    "describe",
    "edited",
    "encoded",
    "from_array",
    "holes_in",
    "open_any",
    "open_footage",
    "standardised",
    "to_eight_bits",
    "to_frames",
    "to_tensor",
    "whole",
    "with_layout",
    "write_footage",
]
