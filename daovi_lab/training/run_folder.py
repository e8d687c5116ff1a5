"""A run's folder: its settings, log, pictures, checkpoint, and the state that it resumes from."""

import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .. import media, nets
from .._support.errors import InputError, check_version
from .._support.outputs import staged, visible_entries
from .._support.plugins import Plugin
from ..nets.catalogue import from_version_1
from ..nets.checkpoints import read_tensors, write_tensors
from .examples import Task
from .settings import TrainSettings

FORMAT_VERSION = 2

Record = dict[str, Any]  # a line of the log


def _described(folder: Path) -> dict[str, Any]:
    """The contents of a folder's run.json, in today's format."""
    path = folder / "run.json"
    try:
        stored = json.loads(path.read_bytes())
        version, settings = int(stored["version"]), dict(stored["settings"])
        model = dict(settings["model"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or not from daovi-lab") from None
    check_version(folder, version, FORMAT_VERSION)
    settings["model"] = from_version_1(model) if version == 1 else model
    return {"began_as": stored.get("began_as", version), "settings": settings, "code": stored.get("code", {})}


def stored_settings(folder: Path) -> TrainSettings:
    """The settings of the run in a folder."""
    return TrainSettings.checked(**_described(folder)["settings"])


def began_as(folder: Path) -> int:
    """The format version with which the run in a folder began: today's, if it has learned nothing yet."""
    has_learned = (folder / "run.json").is_file() and (folder / "state.safetensors").is_file()
    return _described(folder)["began_as"] if has_learned else FORMAT_VERSION


class RunFolder:
    """Making one only checks that the folder is free, or holds the same run. `begin` writes."""

    def __init__(self, folder: Path, settings: TrainSettings) -> None:
        self.folder, self.settings = folder, settings
        self.description, self.log = folder / "run.json", folder / "log.jsonl"
        self.checkpoint, self.state = folder / "model.safetensors", folder / "state.safetensors"
        self._code = {slot: Plugin.parse(text).source().splitlines() for slot, text in settings.plugins.items()}
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, but a run needs a folder")
        if self.description.exists():
            self._check_same_run()
        elif folder.exists() and visible_entries(folder):
            raise InputError(f"{folder} is not empty and holds no run: choose another folder")

    def _check_same_run(self) -> None:
        before = stored_settings(self.folder)
        if not (self.state.exists() or self.checkpoint.exists()):
            return  # nothing has been learned yet, so nothing is lost
        if not self.state.exists():
            raise InputError(f"{self.folder} has a checkpoint but no state to resume from: choose another folder")
        old, new = before.learned_from(), self.settings.learned_from()
        for name in new:
            if old.get(name) != new[name]:
                raise InputError(
                    f"{self.folder} holds a run with {name} {old.get(name)}, not {new[name]}:"
                    " repeat its settings to resume it, or choose another folder"
                )
        for slot, lines in _described(self.folder)["code"].items():
            if self._code.get(slot) != lines:
                raise InputError(
                    f"the code of {slot} has changed since the run in {self.folder} began:"
                    " put it back as run.json has it, or choose another folder"
                )

    def begin(self) -> None:
        settings = self.settings.model_dump(mode="json")
        stored = {"version": FORMAT_VERSION, "began_as": began_as(self.folder), "settings": settings}
        stored |= {"code": self._code} if self._code else {}
        with staged(self.description) as draft:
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
        with staged(self.log) as draft:
            draft.write_text(kept)

    def last_record(self) -> Record:
        return next(reversed(self.records()), {})

    def add(self, record: Record) -> Record:
        with self.log.open("a") as file:
            file.write(json.dumps(record) + "\n")
        return record

    def add_picture(self, picture: Tensor, step: int) -> str:
        """Store a picture (3, H, W), and return its path within the folder."""
        name = f"validation/{step:06}.png"
        with staged(self.folder / name) as draft:
            Image.fromarray(media.to_frames(picture)).save(draft)
        return name
