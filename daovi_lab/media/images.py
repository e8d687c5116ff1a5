"""Photos and folders of frames, in and out."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError

from ..errors import InputError
from .footage import Footage, Frame, check_limit, check_size, to_eight_bits

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp"}
_DEEP_SUFFIXES = {".png", ".tif", ".tiff"}
_GPANO_FIELD = re.compile(r"GPano:(\w+)(?:\s*=\s*[\"']|>)([\w .:+-]+)")
_DESCRIPTIVE_EXIF = {
    ExifTags.Base[name]
    for name in ("ImageDescription", "Make", "Model", "Software", "DateTime", "Artist", "Copyright", "Rating")
}
_OPAQUE_EXIF = {ExifTags.Base.MakerNote, ExifTags.Base.ExifInteroperabilityOffset}


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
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
    with _opened(path) as image:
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
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else _swap_red_and_blue(pixels)


def read_values(path: Path) -> NDArray[np.float32]:
    """The numbers (H, W) in a grey picture, which may be floats."""
    with _opened(path) as image:
        check_limit(image.width, image.height, path)
        if image.mode == "F":
            return np.array(image)
    colours = read_image(path)[..., :3].astype(np.float32)
    if np.ptp(colours, axis=-1).mean() > 0.01 * colours.max():
        raise InputError(f"{path} is in colour, but should hold one grey value a pixel")
    return colours.mean(-1)


def _swap_red_and_blue(frame: Frame) -> Frame:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2BGR if frame.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)


def image_files(folder: Path) -> list[Path]:
    """The images in a folder, hidden files aside, with numbers in their names in order of value."""

    def natural(path: Path) -> list[int | str]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.stem.lower()))]

    files = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(sorted(path for path in files if not path.name.startswith(".")), key=natural)


def open_images(path: Path) -> Footage:
    """A photo, or a folder of frames."""
    files = image_files(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    for file, following in pairwise(files):
        if file.stem.lower() == following.stem.lower():
            raise InputError(f"{path} holds the same frame twice, as {file.name} and {following.name}")
    height, width = read_image(files[0]).shape[:2]
    check_size(width, height, files[0])
    _check_whole_sphere(files[0])

    def read() -> Iterator[Frame]:
        for file in files:
            frame = read_image(file)
            if frame.shape[:2] != (height, width):
                raise InputError(
                    f"{file} is {frame.shape[1]}×{frame.shape[0]}, but {files[0].name} is {width}×{height}"
                )
            yield frame

    return Footage("folder" if path.is_dir() else "photo", (height, width), len(files), read, path, tuple(files))


def _sphere_fields(image: Image.Image) -> dict[str, str]:
    """The GPano fields of a picture's XMP, which say how it lies on the sphere."""
    return dict(_GPANO_FIELD.findall(str(image.info.get("xmp", ""))))


def _check_whole_sphere(path: Path) -> None:
    with _opened(path) as image:
        fields = _sphere_fields(image)
    for side in ("Width", "Height"):
        part, whole = fields.get(f"CroppedAreaImage{side}Pixels", ""), fields.get(f"FullPano{side}Pixels", "")
        if part.isdecimal() and whole.isdecimal() and int(part) < 0.99 * int(whole):
            raise InputError(f"{path} is tagged as part of a sphere: its {side.lower()} is {part} of {whole} pixels")


def write_folder(frames: Iterable[Frame], folder: Path, like: Footage) -> None:
    """Write PNG frames, named as their sources were, or by number."""
    folder.mkdir()
    digits = max(4, len(str(like.count - 1)))
    for index, frame in enumerate(frames):
        _write_exactly(frame, folder / f"{like.files[index].stem if like.files else f'{index:0{digits}}'}.png")


def _write_exactly(frame: Frame, path: Path) -> None:
    path.write_bytes(cv2.imencode(path.suffix, _swap_red_and_blue(frame))[1].tobytes())


def write_photo(frame: Frame, path: Path, like: Footage) -> list[str]:
    """Write one picture, tagged as a sphere and with its source's EXIF and profile. Returns what was not kept."""
    suffix = path.suffix.lower()
    if frame.dtype == np.uint16 and suffix in _DEEP_SUFFIXES:
        _write_exactly(frame, path)
        return ["the photo's tags (16-bit files are written without)"]
    jpeg = suffix in (".jpg", ".jpeg")
    options: dict[str, Any] = (
        {"quality": 95, "subsampling": 0} if jpeg else {"lossless": True, "exact": True, "compress_level": 3}
    )
    Image.fromarray(to_eight_bits(frame[..., :3] if jpeg else frame)).save(
        path, **options, **_tags(like, tiff=suffix in (".tif", ".tiff"))
    )
    dropped = ["16-bit depth"] * (frame.dtype == np.uint16) + ["transparency"] * (jpeg and frame.shape[2] == 4)
    return dropped + ["the photo's tags"] * (suffix == ".bmp")


def _tags(like: Footage, *, tiff: bool) -> dict[str, Any]:
    """Pillow's options for the tags of a photo. None may hold a preview, which would still show the object."""
    height, width = like.size
    sphere = {"ProjectionType": "equirectangular", "CroppedAreaLeftPixels": 0, "CroppedAreaTopPixels": 0}
    sphere |= {"FullPanoWidthPixels": width, "CroppedAreaImageWidthPixels": width}
    sphere |= {"FullPanoHeightPixels": height, "CroppedAreaImageHeightPixels": height}
    exif, profile = Image.Exif(), None
    if like.files:
        with _opened(like.files[0]) as source:
            original = source.getexif()
            exif.update({tag: value for tag, value in original.items() if tag in _DESCRIPTIVE_EXIF})
            for group in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
                if fields := {tag: value for tag, value in original.get_ifd(group).items() if tag not in _OPAQUE_EXIF}:
                    exif[group] = fields
            profile = source.info.get("icc_profile") if source.mode in ("RGB", "RGBA", "P") else None
            sphere |= _sphere_fields(source)
    fields_text = " ".join(f'GPano:{name}="{value}"' for name, value in sphere.items())
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" {fields_text}/>'
        "</rdf:RDF></x:xmpmeta>"
    )
    if tiff:  # keeps its XMP among the other tags
        exif[ExifTags.Base.XMLPacket] = xmp.encode()
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    return {"exif": exif.tobytes(), "icc_profile": profile, "xmp": xmp.encode(), "pnginfo": text}
