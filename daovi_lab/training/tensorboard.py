"""A copy of a run's log for TensorBoard."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from .._support.errors import missing_extra
from .run_folder import Record

EVENTS = "tensorboard"  # the folder, in a run's
_PREFIX = "events.out.tfevents."


def check_tensorboard() -> None:
    try:
        import tensorboard  # noqa: F401
    except ImportError:
        raise missing_extra("tensorboard", "tensorboard") from None


class TensorBoardLog:
    """Follows the log of the run in the folder `run`, and writes it to the folder `target`.

    It begins anew with the whole log, so a resumed run has one curve, without the steps that a kill lost.
    """

    def __init__(self, run: Path, target: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for earlier in target.glob(f"{_PREFIX}*"):
            earlier.unlink()
        self._run, self._writer, self._bytes_read = run, SummaryWriter(str(target), flush_secs=10), 0

    def update(self) -> None:
        """Copy the lines that are new."""
        with (self._run / "log.jsonl").open("rb") as log:
            log.seek(self._bytes_read)
            for line in log:
                self._add(json.loads(line))
            self._bytes_read = log.tell()

    def close(self) -> None:
        self._writer.close()

    def _add(self, record: Record) -> None:
        scalars = {f"validation/{name}": value for name, value in record.get("validation", {}).items()}
        if "loss" in record:
            scalars |= {f"loss/{name}": value for name, value in record["loss"].items()}
            scalars |= {"loss/total": sum(record["loss"].values()), "learning_rate": record["learning_rate"]}
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, record["step"])
        if "picture" in record and (picture := self._run / record["picture"]).is_file():
            with Image.open(picture) as image:
                self._writer.add_image("validation/picture", np.array(image), record["step"], dataformats="HWC")
