"""For the lessons on networks: reuse the reader's classes, look inside a network, and watch it train."""

import ast
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import nbformat
import numpy as np
import torch
from IPython.core.inputtransformer2 import TransformerManager
from IPython.display import HTML, display
from torch import Tensor, nn

from .. import sphere
from .._support.errors import InputError
from .._support.paths import NOTEBOOKS
from ..media.stills import read_image
from ..nets import DeformableConv
from ..nets.odafp import Sampling
from ..show import BLUE, RED, YELLOW, Gallery, Table
from ..show.pictures import Picture
from ..training.run_folder import Record, RunFolder, stored_settings
from .plots import curves, dots

KEEP = "keep"  # the tag of a cell that later lessons use


def code_from(lesson: str) -> ModuleType:
    """Run the imports of a lesson such as "07_odafp" and its cells that are tagged `keep`, as a module.

    It reads the saved notebook in the current folder, with the reader's changes. If there is none, it reads ours.
    """
    name = f"{lesson}.ipynb"
    path = Path(name) if Path(name).is_file() else NOTEBOOKS / name
    if not path.is_file():
        raise InputError(f"there is no lesson called {name}")
    try:
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    except (ValueError, nbformat.ValidationError):
        raise InputError(f"{path} is damaged: move it away, and the course's own copy is used") from None
    if not any(KEEP in cell.metadata.get("tags", []) for cell in cells):
        raise InputError(f"{path} has no cell tagged {KEEP}: move it away, and the course's own copy is used")

    module = ModuleType(lesson)
    for cell in cells:
        kept = KEEP in cell.metadata.get("tags", [])
        if kept or "course.start()" in cell.source:
            code = ast.parse(TransformerManager().transform_cell(cell.source), name)
            code.body = [line for line in code.body if kept or isinstance(line, ast.Import | ast.ImportFrom)]
            exec(compile(code, f"<a cell of {name}>", "exec"), vars(module))
    return module


GROUPS = {"red": RED, "blue": BLUE}  # only the first groups of channels are drawn, or the dots would hide the picture
FOV = 28  # degrees


@contextmanager
def recording(**parts: nn.Module) -> Iterator[dict[str, Any]]:
    """What each named part last returned, through forward hooks that are removed again at the end."""
    kept: dict[str, Any] = {}
    with ExitStack() as hooks:
        for name, part in parts.items():
            hooks.enter_context(
                part.register_forward_hook(lambda _, __, output, name=name: kept.update({name: output}))
            )
        yield kept


def arguments_of(part: nn.Module, network: nn.Module, inputs: Any) -> tuple[Any, ...]:
    """What a `part` of a network is last called with, while the network runs on `inputs`."""
    calls: list[tuple[Any, ...]] = []
    with part.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
        network(inputs)
    return calls[-1]


def taps_at(
    longitude: float,
    latitude: float,
    sampling: Sampling,
    flow: Tensor,
    frame: Tensor,
    neighbour: Tensor,
    usual: Sampling | None = None,
) -> dict[str, Picture | Table]:
    """Where one feature pixel of a `frame` reads its `neighbour`, both (3, H, W). `flow` (2, h, w) is in pixels.

    With `usual`, the table also says how far `sampling` is from that.
    """
    height, width = size = sphere.size_of(flow)
    clicked = sphere.lonlat_to_pixel(torch.tensor([longitude, latitude]).deg2rad(), size).round()
    x, y = int(clicked[0]) % width, int(clicked[1].clamp(0, height - 1))
    here, target = (sphere.pixel_to_direction(torch.tensor([[x, y]]) + step, size) for step in (0.0, flow[:, y, x]))
    taps = sphere.pixel_to_direction(DeformableConv.places(sampling.offsets)[0, :, :, y, x], size)  # (G, 9, 3)
    modulation, guidance = sampling.modulation[0, :, :, y, x], sampling.guidance[..., y, 0]

    figures = {
        "mean offset from the flow (pixels)": (sampling.offsets[0, ..., y, x] - flow[:, y, x]).norm(dim=-1).mean(1),
        "least modulation": modulation.amin(1),
        "most modulation": modulation.amax(1),
        "mean guidance of offsets": guidance[..., :2].mean((1, 2)),
        "mean guidance of modulation": guidance[..., 2].mean(1),
    }
    if usual:
        moved = (sampling.offsets - usual.offsets)[0, ..., y, x].norm(dim=-1)
        figures["taps moved by the switches (pixels)"] = moved.mean(1)
        figures["modulation changed by them"] = (modulation - usual.modulation[0, :, :, y, x]).abs().mean(1)
    marks = zip(taps, 1 + 9 * modulation, GROUPS.values(), strict=False)
    aim = sphere.direction_to_lonlat(here[0]).rad2deg().tolist()
    return {
        f"Feature pixel ({x}, {y}) of this frame": dots(frame, aim, [(here, 4, YELLOW)], FOV),
        "Its taps in the frame before": dots(neighbour, aim, [*marks, (target, 3, (1, 1, 1))], FOV),
        "By group": Table({name: dict(zip(GROUPS, row, strict=False)) for name, row in figures.items()}, style=".3f"),
    }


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
