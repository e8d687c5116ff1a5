"""Video, frame folders and photos, in and out. Stored frames are NumPy arrays (H, W, 3) in RGB."""

from .files import check_output, open_footage, staged, write_footage, write_texts
from .footage import Footage, Frame, Hole, from_array, to_eight_bits, to_frames, to_tensor

__all__ = [
    "Footage",
    "Frame",
    "Hole",
    "check_output",
    "from_array",
    "open_footage",
    "staged",
    "to_eight_bits",
    "to_frames",
    "to_tensor",
    "write_footage",
    "write_texts",
]
