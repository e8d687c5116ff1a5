"""Notebook widgets that talk to the kernel."""

from .explore import Explore
from .globe import Globe
from .studio import Studio

__all__ = ["Explore", "Globe", "Studio"]
