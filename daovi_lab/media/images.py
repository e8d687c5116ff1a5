"""Read photos and folders of frames."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from .._support.errors import InputError
from .footage import Footage, check_limit, check_size
from .pictures import Frame, Picture, Pixels

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp"}
READABLE_SUFFIXES = PICTURE_SUFFIXES = IMAGE_SUFFIXES
_GPANO_FIELD = re.compile(r"GPano:(\w+)(?:\s*=\s*[\"']|>)([\w .:+-]+)")


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        # `check_limit` sets the limit: a 16K panorama is past Pillow's own.
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            yield image
    except UnidentifiedImageError:
        raise InputError(f"{path} is {'not an image, or is damaged' if path.stat().st_size else 'empty'}") from None
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} is above the size limit") from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path} is truncated or damaged ({error})") from None


def read_image(path: Path) -> Frame:
    """The picture in a file, upright, as RGB or RGBA in its own bit depth."""
    with opened(path) as image:
        check_limit(image.width, image.height, path)
        deep = any(";16" in str(tile.args) for tile in image.tile)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F":
            return np.dstack([(np.asarray(image).clip(0, 1) * 65535).round().astype(np.uint16)] * 3)
        if not deep:
            return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    # Pillow has found the file whole, but would cut its colour to 8 bits.
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} holds neither 8-bit nor 16-bit whole numbers")
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else swap_red_and_blue(pixels)


def read_values(path: Path) -> NDArray[np.float32]:
    """The numbers (H, W) in a grey picture, which may be floats."""
    with opened(path) as image:
        check_limit(image.width, image.height, path)
        if image.mode == "F":
            return np.array(image)
    colours = read_image(path)[..., :3].astype(np.float32)
    if np.ptp(colours, axis=-1).mean() > 0.01 * colours.max():
        raise InputError(f"{path} is in colour, but should hold one grey value a pixel")
    return colours.mean(-1)


def swap_red_and_blue(frame: Frame) -> Frame:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2BGR if frame.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)


def image_files(folder: Path) -> list[Path]:
    """The images in a folder, hidden files aside, with numbers in their names in order of value."""

    def natural(path: Path) -> list[int | str]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.stem.lower()))]

    files = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(sorted(path for path in files if not path.name.startswith(".")), key=natural)


def open_images(path: Path, without: Iterable[Path] = ()) -> Footage:
    """A photo, or a folder of frames."""
    files = image_files(path) if path.is_dir() else [path]
    if path.is_dir():
        others = {other.resolve() for other in without}
        files = [file for file in files if file.resolve() not in others]
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    for file, following in pairwise(files):
        if file.stem.lower() == following.stem.lower():
            raise InputError(f"{path} holds the same frame twice, as {file.name} and {following.name}")
    height, width = read_image(files[0]).shape[:2]
    check_size(width, height, files[0])

    def seek(start: int) -> Iterator[Picture]:
        for file in files[start:]:
            frame = read_image(file)
            if frame.shape[:2] != (height, width):
                raise InputError(
                    f"{file} is {frame.shape[1]}×{frame.shape[0]}, but {files[0].name} is {width}×{height}"
                )
            yield Pixels(frame)

    with opened(files[0]) as image:
        fields = sphere_fields(image)
    footage = Footage("folder" if path.is_dir() else "photo", (height, width), len(files), seek, path, tuple(files))
    tagged = fields.get("ProjectionType") == "equirectangular"
    return replace(footage, layout="mono" if tagged else None, fault=_partial(fields))


def sphere_fields(image: Image.Image) -> dict[str, str]:
    """The GPano fields of a picture's XMP, which say how it lies on the sphere."""
    return dict(_GPANO_FIELD.findall(str(image.info.get("xmp", ""))))


def _partial(fields: dict[str, str]) -> str | None:
    for side in ("Width", "Height"):
        part, whole = fields.get(f"CroppedAreaImage{side}Pixels", ""), fields.get(f"FullPano{side}Pixels", "")
        if part.isdecimal() and whole.isdecimal() and int(part) < 0.99 * int(whole):
            return f"is tagged as part of a sphere: its {side.lower()} is {part} of {whole} pixels"
    return None
