"""Pictures of results. Importing this makes them show themselves in a notebook."""

from .compare import comparison, comparison_video
from .notebook import register

__all__ = ["comparison", "comparison_video"]

register()
