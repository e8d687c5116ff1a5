"""Which code made a result, so that what is stored is not reused once that code has been edited or upgraded."""

import hashlib
from functools import cache
from pathlib import Path

EXAMPLES = (
    *("sphere", "media", "scenes", "motion", "masks", "inpainting", "stereo", "assets/panoramas"),
    *(
        "experiments/cases.py",
        "nets/completion.py",
        "nets/inputs.py",
        "training/clips.py",
        "training/examples.py",
        "training/inpainting.py",
        "training/pairs.py",
        "training/rigs.py",
    ),
)
NETWORKS = (*EXAMPLES, "nets", "training", "assets/weights")
SCORES = (*NETWORKS, "experiments", "settings.py")


def digest(*recipe: object) -> str:
    """A short name for values whose `repr` says all about them."""
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]


@cache
def revision(parts: tuple[str, ...]) -> str:
    """A hash of these folders and files of the package."""
    roots = [Path(__file__).parent / part for part in parts]
    files = {path for root in roots for path in (root, *root.glob("*")) if path.is_file() and path.name[0] != "."}
    return digest(*(hashlib.sha256(path.read_bytes()).digest() for path in sorted(files) if path.suffix != ".md"))
