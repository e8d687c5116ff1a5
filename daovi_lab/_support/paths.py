"""Where the package's own files are. A wheel holds the notebooks and the sweeps, and a clone has them beside it."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
ASSETS = PACKAGE / "assets"
RESULTS = ASSETS / "results"

IS_CLONE = not (ASSETS / "notebooks").is_dir()
NOTEBOOKS = PACKAGE.parent / "notebooks" if IS_CLONE else ASSETS / "notebooks"
SWEEPS = PACKAGE.parent / "data" / "sweeps" if IS_CLONE else ASSETS / "sweeps"
