"""A run's folder: its settings, log, pictures, checkpoint, and the state that it resumes from."""

import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .. import media, nets
from .._support.errors import InputError
from .._support.outputs import UNFINISHED
from .._support.values import flattened
from ..nets.checkpoints import read_tensors, write_tensors
from .settings import MAY_CHANGE, TrainSettings
from .task import Task

FORMAT_VERSION = 1

Record = dict[str, Any]  # a line of the log


class RunFolder:
    """Making one only checks that the folder is free, or holds the same run. `begin` writes."""

    def __init__(self, folder: Path, settings: TrainSettings) -> None:
        self.folder, self.settings = folder, settings
        self.description, self.log = folder / "run.json", folder / "log.jsonl"
        self.checkpoint, self.state = folder / "model.safetensors", folder / "state.safetensors"
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, but a run needs a folder")
        if self.description.exists():
            self._check_same_run()
        elif folder.exists() and any(not entry.name.startswith((".", UNFINISHED)) for entry in folder.iterdir()):
            raise InputError(f"{folder} is not empty and holds no run: choose another folder")

    def _check_same_run(self) -> None:
        try:
            stored = json.loads(self.description.read_bytes())
            version, before = int(stored["version"]), dict(stored["settings"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.description} is damaged") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has format version {version}, from a newer daovi-lab: upgrade to resume it"
            )
        if not (self.state.exists() or self.checkpoint.exists()):
            return  # nothing has been learned yet, so nothing is lost
        if not self.state.exists():
            raise InputError(f"{self.folder} has a checkpoint but no state to resume from: choose another folder")
        old, new = (
            flattened(each.model_dump(mode="json")) for each in (TrainSettings.checked(**before), self.settings)
        )
        for name in new.keys() - MAY_CHANGE:
            if old[name] != new[name]:
                raise InputError(
                    f"{self.folder} holds a run with {name} {old[name]}, not {new[name]}:"
                    " repeat its settings to resume it, or choose another folder"
                )

    def begin(self) -> None:
        stored = {"version": FORMAT_VERSION, "settings": self.settings.model_dump(mode="json")}
        with media.staged(self.description) as draft:
            draft.write_text(json.dumps(stored, indent=2) + "\n")

    def save(
        self, task: Task, optimiser: torch.optim.Optimizer, step: int, seconds: float, buffers: dict[str, Tensor]
    ) -> None:
        """`buffers` stand in for the task's. Each file is whole by itself, so a kill between the two costs nothing."""
        tensors = {f"task.{name}": buffers.get(name, tensor) for name, tensor in task.state_dict().items()}
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": tensor for name, tensor in moments.items()}
        write_tensors(self.state, tensors, {"step": step, "seconds": seconds})
        nets.save_network(task.network, task.design, self.checkpoint, step=step, seconds=round(seconds))

    def restore(self, task: Task, optimiser: torch.optim.Optimizer) -> tuple[int, float]:
        """Load the last state, if there is one. Returns the steps done and the seconds that they took."""
        if not self.state.exists():
            return 0, 0.0
        tensors, notes = read_tensors(self.state)
        task.load_state_dict({name[5:]: tensor for name, tensor in tensors.items() if name.startswith("task.")})
        moments: dict[int, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            if name.startswith("optimiser."):
                _, index, kind = name.split(".")
                moments.setdefault(int(index), {})[kind] = tensor
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        return notes["step"], notes["seconds"]

    def records(self) -> list[Record]:
        """The log, without a last line that a kill cut short."""
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError:
            raise InputError(f"{self.log} is damaged: delete it to go on without it") from None

    def rewind(self, step: int) -> None:
        """Drop the lines of steps that were lost with a killed process."""
        kept = "".join(json.dumps(record) + "\n" for record in self.records() if step and record["step"] <= step)
        with media.staged(self.log) as draft:
            draft.write_text(kept)

    def add(self, record: Record) -> None:
        with self.log.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def add_picture(self, picture: Tensor, step: int) -> str:
        """Store a picture (3, H, W), and return its path within the folder."""
        name = f"validation/{step:06}.png"
        with media.staged(self.folder / name) as draft:
            Image.fromarray(media.to_frames(picture)).save(draft)
        return name
