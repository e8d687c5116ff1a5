"""One training loop, the tasks that it takes, and their data."""

from ..typed import parse_changes
from .completion import CompletionTask
from .examples import Material
from .inpainting import InpaintingTask
from .job import Trained, make_task, train, train_with
from .settings import PRESETS, TrainSettings, choose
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
    "make_task",
    "parse_changes",
    "train",
    "train_with",
]
