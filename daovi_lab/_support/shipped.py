"""Where the notebooks and the sweep files are: beside the package in a clone, and inside it once installed."""

from pathlib import Path

ASSETS = Path(__file__).parents[1] / "assets"
IS_CLONE = not (ASSETS / "notebooks").is_dir()
NOTEBOOKS = ASSETS.parents[1] / "notebooks" if IS_CLONE else ASSETS / "notebooks"
SWEEPS = ASSETS.parents[1] / "data" / "sweeps" if IS_CLONE else ASSETS / "sweeps"
RESULTS = ASSETS / "results"
