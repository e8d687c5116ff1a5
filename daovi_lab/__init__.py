"""Remove things from 360° video.

    import daovi_lab as dl

    result = dl.inpaint("tour.mp4", nadir=25)
    result.save("clean.mp4")

Names load when first used, so that `daovi-lab --help` need not wait for torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._support import __version__ as __version__

if TYPE_CHECKING:
    from ._support.errors import InputError
    from ._support.parameters import record
    from .course.demo import demo_film
    from .experiments import evaluate
    from .masks import Recipe
    from .removal import Report, Result, inpaint, inpaint_file, inpaint_folder, write_mask_picture
    from .show import Viewer
    from .stereo import rig_depth
    from .sweeps import sweep
    from .tasks import train
    from .widgets import Studio

__all__ = [
    "InputError",
    "Recipe",
    "Report",
    "Result",
    "Studio",
    "Viewer",
    "demo_film",
    "evaluate",
    "inpaint",
    "inpaint_file",
    "inpaint_folder",
    "record",
    "rig_depth",
    "sweep",
    "train",
    "write_mask_picture",
]

_HOMES = {
    "InputError": "_support.errors",
    "Recipe": "masks",
    "Studio": "widgets",
    "Viewer": "show",
    "demo_film": "course.demo",
    "evaluate": "experiments",
    "record": "_support.parameters",
    "rig_depth": "stereo",
    "sweep": "sweeps",
    "train": "tasks",
}
_PACKAGES = (
    *("sphere", "media", "scenes", "nets", "motion", "masks", "inpainting", "removal", "stereo", "training"),
    *("show", "experiments", "sweeps", "widgets", "course"),
)
_SHOW_THEMSELVES = {"removal.api": "Result", "scenes.render": "Film", "media.footage": "Footage"}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f".{name}", __name__)
    if name == "parameters":  # for the cell that follows a notebook's parameters
        return import_module("._support.parameters", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'removal')}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]


if (_ipython := sys.modules.get("IPython")) and (_shell := _ipython.get_ipython()):
    for _module, _name in _SHOW_THEMSELVES.items():
        _shell.display_formatter.mimebundle_formatter.for_type_by_name(
            f"{__name__}.{_module}", _name, lambda clip: __getattr__("Viewer")(clip)._repr_mimebundle_()
        )
