"""What the lessons need beside the package: their parameters, clips, plots and checks.

Names load when first used, so that `daovi-lab lab` need not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._support.parameters import start
    from . import plots
    from .clips import KnownFilm, by_latitude, known_film
    from .exercises import check
    from .inside import recording, taps_at
    from .monitor import Monitor
    from .verdicts import claim, same

__all__ = [
    "KnownFilm",
    "Monitor",
    "by_latitude",
    "check",
    "claim",
    "known_film",
    "plots",
    "recording",
    "same",
    "start",
    "taps_at",
]

_MODULES = {
    ".._support.parameters": ("start",),
    ".clips": ("KnownFilm", "by_latitude", "known_film"),
    ".exercises": ("check",),
    ".inside": ("recording", "taps_at"),
    ".monitor": ("Monitor",),
    ".verdicts": ("claim", "same"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
