"""A user's still-image inpainter, which fills the flat view of a gap in place of quilting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .. import masks
from .._support.errors import InputError, check_file
from ..media import Frame, Hole

# Takes RGB bytes (H, W, 3) and the hole (H, W), and gives the filled picture as RGB bytes.
StillInpainter = Callable[[Frame, Hole], Any]

SIDE = 512  # of the pictures that an ONNX model gets: LaMa's files take no other
MAX_BYTES = 2**31  # the limit of the format


class OnnxInpainter:
    """A model with LaMa's inputs: `image` (1, 3, 512, 512) in 0 to 1, and `mask` (1, 1, 512, 512), 1 in the hole."""

    def __init__(self, path: Path) -> None:
        check_file(path, "an ONNX model", MAX_BYTES)
        self._path = path
        try:
            self._network = cv2.dnn.readNetFromONNX(str(path))
        except cv2.error as error:
            raise InputError(f"{path} is not an ONNX model that OpenCV can read: {_cause(error)}") from None
        # A model of another kind is refused now, and not when the first gap comes.
        self(np.full((SIDE, SIDE, 3), 128, np.uint8), np.eye(SIDE, dtype=bool))

    def __call__(self, image: Frame, hole: Hole) -> Frame:
        shrinks = len(image) > SIDE
        small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
        mask = masks.fit(cv2.dilate(hole.view(np.uint8), np.ones((3, 3), np.uint8)) > 0, (SIDE, SIDE))
        expected = f"should take `image` (1, 3, {SIDE}, {SIDE}) and `mask` (1, 1, {SIDE}, {SIDE}), and give an image"
        try:
            self._network.setInput(cv2.dnn.blobFromImage(small * ~mask[..., None], 1 / 255), "image")
            self._network.setInput(mask[None, None].astype(np.float32), "mask")
            output = self._network.forward()
        except cv2.error as error:
            raise InputError(f"{self._path} {expected}: {_cause(error)}") from None
        if output.shape != (1, 3, SIDE, SIDE) or not np.isfinite(output).all():
            raise InputError(f"{self._path} {expected} with finite values, but its output is {output.shape}")
        filled = np.ascontiguousarray(output[0].transpose(1, 2, 0), np.float32)
        if filled.max() < 2:  # some exports of LaMa give 0 to 1, and others 0 to 255
            filled = filled * 255
        filled = cv2.resize(filled, image.shape[1::-1], interpolation=cv2.INTER_CUBIC if shrinks else cv2.INTER_AREA)
        return filled.round().clip(0, 255).astype(np.uint8)


def _cause(error: cv2.error) -> str:
    return " ".join(str(error).partition("error: ")[2].split())[:160]


def open_inpainter(given: Path | StillInpainter | None) -> StillInpainter | None:
    return OnnxInpainter(given.expanduser()) if isinstance(given, Path) else given


def inpainted(inpainter: StillInpainter, image: NDArray[Any], hole: Hole) -> NDArray[Any]:
    """A flat view (H, W, 3) in 0 to 1, with its hole filled by the `inpainter`."""
    given = (image * ~hole[..., None] * 255).round().astype(np.uint8)
    filled = np.asarray(inpainter(given, hole.copy()))
    if filled.shape != given.shape or filled.dtype != np.uint8:
        raise InputError(f"the inpainter should give uint8 of shape {given.shape}, not {filled.dtype} {filled.shape}")
    return np.where(hole[..., None], filled / np.float32(255), image)
