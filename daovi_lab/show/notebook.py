"""How a result shows itself in a notebook: as a video, with a still picture for viewers that play none."""

import base64
import html
import sys
import tempfile
from pathlib import Path

import cv2

from ..jobs import Result
from .compare import comparison, comparison_video

MAX_FRAMES = 150  # keeps a saved notebook to a few megabytes


def mime_bundle(result: Result) -> dict[str, str]:
    """The result in each form that Jupyter can show."""
    still = base64.b64encode(cv2.imencode(".jpg", comparison(result)[..., ::-1])[1].tobytes()).decode()
    if len(result.after) == 1:
        return {"image/jpeg": still}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "comparison.mp4")
        comparison_video(result, path, frames=MAX_FRAMES)
        video = base64.b64encode(path.read_bytes()).decode()
    caption = str(result.report) + f". The first {MAX_FRAMES} are shown" * (len(result.after) > MAX_FRAMES)
    page = (
        f'<video controls autoplay loop muted playsinline style="max-width: 100%" src="data:video/mp4;base64,{video}">'
        f"</video><p>{html.escape(caption)}.</p>"
    )
    return {"image/jpeg": still, "text/html": page}


def register() -> None:
    """Tell IPython, if it is running, how to show a `Result`."""
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        shell.display_formatter.mimebundle_formatter.for_type(Result, mime_bundle)
