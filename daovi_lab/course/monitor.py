"""Watch a network train, in a notebook."""

import os
import time
from pathlib import Path
from typing import Self

import numpy as np
from IPython.display import HTML, display

from ..media.stills import read_image
from ..show import Gallery
from ..training.run_folder import Record, RunFolder, stored_settings
from .plots import curves

POINTS = 60  # of the loss curve; each is the mean of the steps since the last
PAUSE = 4.0  # seconds between drawings, or a hundredth of the time so far


class Monitor:
    """Pass one to `train` as its `report`. It needs no widgets, so it also draws under papermill.

    Inside `with Monitor(folder) as monitor:`, an interrupt still stops the notebook, but with a note and no traceback.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, self.log, self._drawn = Path(folder).expanduser(), list[Record](), 0.0
        self._output = display(HTML("Preparing examples…"), display_id=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            notes = getattr(error, "__notes__", ["Stopped before the first step. Run it again to go on."])
            error._render_traceback_ = lambda: notes  # type: ignore[attr-defined]  # IPython shows this instead

    def __call__(self, record: Record) -> None:
        if self.log:
            self.log.append(record)
        else:  # the run's own log has this record and, if the run was resumed, all earlier ones
            self.log = RunFolder(self.folder, stored_settings(self.folder)).records()
        if "validation" in record or time.monotonic() - self._drawn > max(PAUSE, record["seconds"] / 100):
            self.show(self.log)

    def show(self, log: list[Record]) -> None:
        """Draw a whole log, such as that of a run that had already finished."""
        steps, checks = ([record for record in log if kind in record] for kind in ("loss", "validation"))
        losses = np.array([(record["step"], sum(record["loss"].values())) for record in steps]).reshape(-1, 2)
        means = np.array([part.mean(0) for part in np.array_split(losses, POINTS) if len(part)]).reshape(-1, 2)
        gains = [record["validation"]["hole_psnr"] - record["validation"]["hole_psnr_before"] for record in checks]
        done = max((record["step"] for record in log), default=0)
        items = {
            f"The loss on training batches, after {done} steps": curves(means[:, 0], {"": means[:, 1]}, "step", "loss"),
            "What the network adds on held-out clips": curves(
                [record["step"] for record in checks], {"": gains}, "step", "hole PSNR gained (dB)"
            ),
        }
        if checks:
            title = f"Held-out clips at step {checks[-1]['step']}: masked, before the network, after it, and the truth"
            items[title] = read_image(self.folder / checks[-1]["picture"])
        if self._output:
            self._output.update(Gallery(items, 2))
        self._drawn = time.monotonic()
