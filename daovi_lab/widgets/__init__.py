"""Notebook widgets that talk to the kernel."""

from .cloud import Cloud
from .explore import Explore
from .globe import Globe
from .studio import Studio

__all__ = ["Cloud", "Explore", "Globe", "Studio"]
