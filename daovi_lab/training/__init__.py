"""One training loop, the tasks that it takes, and their data."""

from .._support.values import parse_changes
from .completion import CompletionTask
from .examples import Material
from .inpainting import InpaintingTask
from .job import Trained, settings_for, train_with
from .presets import PRESETS, choose
from .settings import TrainSettings
from .task import ListedTask, Source, Task

__all__ = [
    "PRESETS",
    "CompletionTask",
    "InpaintingTask",
    "ListedTask",
    "Material",
    "Source",
    "Task",
    "TrainSettings",
    "Trained",
    "choose",
    "parse_changes",
    "settings_for",
    "train_with",
]
