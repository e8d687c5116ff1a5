"""One training loop, the tasks that it takes, and their data."""

from .._support.values import parse_changes
from .completion import CompletionTask
from .examples import ListedTask, Material, Source, Task
from .inpainting import InpaintingTask
from .loop import Trained, settings_for, train_with
from .presets import PRESETS, choose
from .settings import TrainSettings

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
