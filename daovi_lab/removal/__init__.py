"""The whole job, for a result in memory or in a file. The command line and the notebooks both call these."""

from .api import Result, inpaint, inpaint_file, write_mask_picture
from .batch import Skipped, inpaint_folder, is_batch
from .inputs import Data, Mask, open_clip, open_holes
from .run import Report

__all__ = [
    "Data",
    "Mask",
    "Report",
    "Result",
    "Skipped",
    "inpaint",
    "inpaint_file",
    "inpaint_folder",
    "is_batch",
    "open_clip",
    "open_holes",
    "write_mask_picture",
]
