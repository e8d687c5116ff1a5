"""Notebook widgets that talk to the kernel."""

from .base import Explore
from .figures import Cloud, Globe
from .studio import Studio

__all__ = ["Cloud", "Explore", "Globe", "Studio"]
