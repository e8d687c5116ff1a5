"""Decode one picture file: upright, as RGB or RGBA, in its own bit depth.

Pillow reads whatever has 8 bits a channel. It would cut deeper colour to 8 bits, so that has other decoders.
"""

import io
import logging
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from .._support.errors import InputError
from ..sphere import Size
from . import mp4
from .footage import check_limit
from .pictures import Frame, Orientation

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".avif", ".heic", ".heif"}  # also written
READABLE_SUFFIXES = IMAGE_SUFFIXES | {".gif", ".apng", ".jfif", ".tga", ".qoi", ".psd", ".ppm", ".pgm", ".pbm", ".insp"}
_FLOAT_HDR = "a floating-point HDR picture, whose highlights would be clipped: export it as a 16-bit TIFF or PNG"
_CAMERA_RAW = "a camera's raw picture: develop and stitch it in the camera's own app"
_OTHER_FORMAT = "in a picture format that cannot be read: export it as PNG, TIFF or JPEG"
_REFUSED = (
    dict.fromkeys((".exr", ".hdr", ".pfm"), _FLOAT_HDR)
    | dict.fromkeys((".dng", ".gpr", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2"), _CAMERA_RAW)
    | dict.fromkeys((".jxl", ".jp2", ".j2k", ".dpx", ".sgi", ".psb"), _OTHER_FORMAT)
)
PICTURE_SUFFIXES = READABLE_SUFFIXES | set(_REFUSED)

_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # further pictures in other formats are previews or layers
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_FLOAT_OVERSHOOT = 0.02  # resampling leaves a picture slightly outside 0 to 1
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints damage that we report


@dataclass(frozen=True)
class Header:
    """What is known of a picture file without decoding it."""

    format: str  # Pillow's name for it
    size: Size  # as stored, which may be on its side
    bits: int  # a channel
    has_alpha: bool
    colours: str  # such as "grey", "RGB" or "CMYK"
    is_lossy: bool
    pages: Sequence[int]  # where in the file its frames are


def first_bytes(path: Path, count: int = 1 << 16) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into an `InputError` that names the file."""
    try:
        # Pillow warns of odd tags, and of a size that `check_limit` allows.
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{path} is {'not an image, or is damaged' if path.stat().st_size else 'empty'}") from None
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} is above the size limit") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError, struct.error) as error:
        raise InputError(f"{path} is truncated or damaged ({' '.join(str(error).split())})") from None


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """The file as a Pillow image."""
    with reading(path), _open(path) as image:
        yield image


def _open(path: Path) -> ImageFile.ImageFile:
    if first_bytes(path, 12)[8:] in _HEIF_BRANDS:
        import pillow_heif  # like the other rare decoders, it loads only when needed, so training can do without it

        pillow_heif.register_heif_opener()
    return Image.open(path)


def read_header(path: Path) -> Header:
    """Refuses, by name, a file that cannot be read faithfully."""
    if cause := _REFUSED.get(path.suffix.lower()):
        raise InputError(f"{path} is {cause}")
    with reading(path):
        header = _tiff_header(path) if first_bytes(path, 4) in _TIFF_SIGNATURES else _pillow_header(path)
    check_limit(header.size[1], header.size[0], path)
    return header


def _pillow_header(path: Path) -> Header:
    with _open(path) as image:
        kind = image.format or ""
        count = getattr(image, "n_frames", 1) if kind in _ANIMATED_FORMATS else 1
        first = 1 if image.info.get("default_image") else image.tell()  # an animated PNG may start with a poster
        pages = range(first, max(count, first + 1))
        colours = "grey" if Image.getmodebase(image.mode) == "L" else "CMYK" if image.mode == "CMYK" else "RGB"
        size, is_lossy = (image.height, image.width), kind in _LOSSY_FORMATS
        if kind == "WEBP":
            is_lossy = b"VP8L" not in first_bytes(path)
        return Header(kind, size, _bits(path, image), image.has_transparency_data, colours, is_lossy, pages)


def _bits(path: Path, image: ImageFile.ImageFile) -> int:
    """The bit depth, for which Pillow has no field."""
    if image.format == "AVIF":
        flags = int.from_bytes(mp4.find(first_bytes(path), b"av1C")[10:11])
        return {0x40: 10, 0x60: 12}.get(flags & 0x60, 8)
    if image.format == "PPM" and isinstance(arguments := image.tile[0].args, tuple):  # (mode, the largest value)
        return max(int(arguments[1]).bit_length(), 8)
    return 16 if any(";16B" in str(tile.args) for tile in image.tile) else image.info.get("bit_depth", 8)


def _tiff_header(path: Path) -> Header:
    import tifffile

    with tifffile.TiffFile(path) as file:
        if not (pages := list(file.pages)):
            raise ValueError("it has no page")
    main = max(pages, key=lambda page: page.imagelength * page.imagewidth)  # smaller pages are previews
    model, bits = tifffile.PHOTOMETRIC(main.photometric).name, int(np.max(main.bitspersample))
    colours = {"MINISBLACK": "grey", "MINISWHITE": "grey", "SEPARATED": "CMYK"}.get(model, model)
    if bits > 8 and colours not in ("grey", "RGB"):
        raise InputError(f"{path} is a {bits}-bit TIFF in {colours} colour, which cannot be read: export it as RGB")
    # An extra channel of no stated meaning is a saved selection, and not transparency.
    has_alpha = any(main.extrasamples[:1]) or (colours == "RGB" and main.samplesperpixel == 4 and not main.extrasamples)
    frames = [index for index, page in enumerate(pages) if (page.shape, page.dtype) == (main.shape, main.dtype)]
    is_lossy = main.compression == tifffile.COMPRESSION.JPEG
    return Header("TIFF", (main.imagelength, main.imagewidth), bits, has_alpha, colours, is_lossy, frames)


def read_image(path: Path) -> Frame:
    """The picture (H, W, 3 or 4) in a file, in uint8 or uint16. Of an animation, the first."""
    return next(read_frames(path))


def read_frames(path: Path, start: int = 0) -> Iterator[Frame]:
    """Each picture (H, W, 3 or 4) in a file, from `start` on."""
    header = read_header(path)
    if header.bits > 8:
        for page in header.pages[start:]:
            yield _as_rgb(_as_sixteen_bits(_deep_samples(path, header, page), header.bits, path))
        return
    with reading(path):
        image = _open(path)
    with image:
        for page in header.pages[start:]:
            with reading(path):
                image.seek(page)
                frame = _shallow_frame(image)
            yield frame


def read_values(path: Path) -> NDArray[np.float32]:
    """The numbers (H, W) in a grey picture, which may be floats."""
    header = read_header(path)
    samples = _deep_samples(path, header, header.pages[0]) if header.bits > 8 else read_image(path)
    if samples.shape[2] < 3:
        return samples[..., 0].astype(np.float32)
    colours = samples[..., :3].astype(np.float32)
    if np.ptp(colours, axis=-1).mean() > 0.01 * colours.max():
        raise InputError(f"{path} is in colour, but should hold one grey value a pixel")
    return colours.mean(-1)


def read_durations(path: Path, header: Header) -> list[float]:
    """For how many milliseconds each frame of an animation is shown; 0 where the file does not say."""
    if header.format not in _ANIMATED_FORMATS:
        return [0] * len(header.pages)
    durations = []
    with opened(path) as image:
        for page in header.pages:
            image.seek(page)
            image.load()
            durations.append(image.info.get("duration", 0))
    return durations


@contextmanager
def opened_exif(path: Path, header: Header) -> Iterator[Image.Exif]:
    """A file's EXIF, which Pillow reads as it is asked for. In a TIFF it includes the colour profile and the XMP."""
    if header.format == "TIFF":  # Pillow opens only some kinds of TIFF, but reads the tags of all
        with reading(path), path.open("rb") as file:
            exif, start = Image.Exif(), file.read(16)
            exif.endian, exif.bigtiff = "<" if start.startswith(b"II") else ">", b"+" in start[2:4]
            (directory,) = struct.unpack_from(exif.endian + ("8xQ" if exif.bigtiff else "4xI"), start)
            exif.load_from_fp(file, directory)
            yield exif
    else:
        with opened(path) as image:
            yield image.getexif()


def _shallow_frame(image: Image.Image) -> Frame:
    image.load()  # which already turns a TIFF upright
    profile, picture = image.info.get("icc_profile"), ImageOps.exif_transpose(image)
    if picture.mode == "CMYK" and profile:
        srgb = ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB") or picture
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    if (picture.mode, mode) == ("L", "RGB"):  # most masks are grey, and this is four times as quick as Pillow
        return cv2.cvtColor(np.asarray(picture), cv2.COLOR_GRAY2RGB)
    return np.asarray(picture if picture.mode == mode else picture.convert(mode))


def _deep_samples(path: Path, header: Header, page: int) -> NDArray[Any]:
    """The upright samples (H, W, 1 to 4) of a picture with more than 8 bits a channel, in the type that they have."""
    with reading(path):
        if header.format == "TIFF":
            samples = _tiff_samples(path, page, header)
        elif header.format == "HEIF":
            import pillow_heif

            samples = np.array(pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False))
        elif header.format == "AVIF":
            import imagecodecs

            samples = imagecodecs.avif_decode(path.read_bytes(), index=page)
        else:
            with _open(path) as image:
                image.load()  # it says what is damaged, where OpenCV prints to the terminal
            _, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED, range=(page, page + 1))
            samples = pages[0] if pages[0].ndim == 2 else swap_red_and_blue(pages[0])
    with opened_exif(path, header) as exif:
        return Orientation.of_exif(exif.get(ExifTags.Base.Orientation)).upright(np.atleast_3d(samples))


def _tiff_samples(path: Path, index: int, header: Header) -> NDArray[Any]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages[index]
        samples = page.asarray()
    samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples[..., None]
    colours = 1 if header.colours == "grey" else 3
    samples = samples[..., : colours + 1 if header.has_alpha else colours]
    opaque = 1.0 if samples.dtype.kind == "f" else 2**header.bits - 1
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        samples[..., 0] = opaque - samples[..., 0]
    if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples[:1]:  # the colours were multiplied by alpha
        alpha = samples[..., -1:].astype(np.float32) / opaque
        samples[..., :-1] = (samples[..., :-1] / np.where(alpha > 0, alpha, 1)).clip(0, opaque)
    return samples


def _as_sixteen_bits(samples: NDArray[Any], bits: int, path: Path) -> Frame:
    if samples.dtype.kind != "f":
        if bits < 16:
            return (samples * np.float32(65535 / (2**bits - 1))).round().astype(np.uint16)
        if samples.max() > 65535:
            samples = samples / samples.max() * 65535 + (samples > 0)  # no label may become 0
        return np.clip(samples, 0, min(samples.max(), 65535)).astype(np.uint16)
    values = np.nan_to_num(samples.astype(np.float32))
    if 1 < values.max() <= 255 and (values == values.round()).all():  # 8-bit levels or labels, stored as floats
        values /= 255
    if values.max() > 1 + _FLOAT_OVERSHOOT:
        raise InputError(f"{path} is {_FLOAT_HDR}")
    return (values.clip(0, 1) * 65535).round().astype(np.uint16)


def _as_rgb(samples: Frame) -> Frame:
    channels = {1: [0, 0, 0], 2: [0, 0, 0, 1]}.get(samples.shape[2])
    return np.ascontiguousarray(samples[..., channels] if channels else samples)


def swap_red_and_blue(frame: Frame) -> Frame:
    """Between our order of channels and OpenCV's."""
    return cv2.cvtColor(frame, cv2.COLOR_RGB2BGR if frame.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
