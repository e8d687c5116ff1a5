"""A hash of the package's code, so that nothing stored is reused after an edit."""

import hashlib
from functools import cache
from pathlib import Path

from .paths import PACKAGE

HASHED_SUFFIXES = {".py", ".jpg", ".safetensors"}
# What training examples and test clips are made by. The lists are wide, since a stale example is a silent fault.
EXAMPLES = (
    "sphere",
    "media",
    "scenes",
    "motion",
    "masks",
    "nets",
    "inpainting",
    "removal",
    "stereo",
    "training",
    "experiments/cases.py",
    "assets/panoramas",
)
NETWORKS = (*EXAMPLES, "tasks.py", "_support/plugins.py", "assets/weights")
SCORES = (*NETWORKS, "experiments", "_support/settings.py")


def digest(*recipe: object) -> str:
    """A short name for values whose `repr` says all about them."""
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]


@cache
def revision(parts: tuple[str, ...]) -> str:
    """A hash of these files and folders of the package. A missing one is an error, or a move would go unnoticed."""
    files: set[Path] = set()
    for part in parts:
        root = PACKAGE / part
        if not root.exists():
            raise FileNotFoundError(f"{root} is listed in {__name__}, but does not exist")
        files |= {path for path in (root, *root.rglob("*")) if path.suffix in HASHED_SUFFIXES}
    return digest(*(hashlib.sha256(path.read_bytes()).digest() for path in sorted(files) if path.name[0] != "."))
