"""Remove things from 360° video.

    import daovi_lab as dl

    result = dl.inpaint("tour.mp4", nadir=25)
    result.save("clean.mp4")

Names load when first used, so that `daovi-lab --help` need not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .demo import demo_film
    from .errors import InputError
    from .jobs import Report, Result, inpaint, inpaint_file
    from .training import train

__version__ = "0.1.0"
__all__ = ["InputError", "Report", "Result", "demo_film", "inpaint", "inpaint_file", "train"]

_HOMES = {"InputError": "errors", "demo_film": "demo", "train": "training"}
_PACKAGES = ("sphere", "media", "scenes", "nets", "motion", "masks", "inpainting", "training", "show")


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in ("InputError", "train"):
        import_module(".show", __name__)  # teaches results to show themselves
    return getattr(import_module(f".{_HOMES.get(name, 'jobs')}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
