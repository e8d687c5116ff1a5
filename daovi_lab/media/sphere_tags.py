"""The XML that says how a picture lies on the sphere: GPano in a photo's XMP, and Spherical Video V1 in a video."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..sphere import Size
from .footage import Layout

Fields = Mapping[str, str]  # by name, without the namespace

NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "GSpherical": "http://ns.google.com/videos/1.0/spherical/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "drone-dji": "http://www.dji.com/drone-dji/1.0/",
}
EXPORT_THE_SPHERE = "export the whole sphere as equirectangular"
_WHOLE = 0.99  # stitchers round a whole sphere's size down
_V1_LAYOUTS: dict[str, Layout] = {"top-bottom": "top-bottom", "left-right": "side-by-side"}
_REWRITTEN = ("ProjectionType", "CroppedArea", "FullPano", "Spherical", "Stitched", "StereoMode")


def parse(packet: bytes) -> Element:
    """The elements of an XML packet. Of a damaged one, those before the damage."""
    text = packet.replace(b"\0", b"").decode("utf-8", "replace")  # writers pad with zeros
    # Some writers use a prefix without declaring it. Inside an element, no entity can be declared either.
    declared = " ".join(f'xmlns:{prefix}="{address}"' for prefix, address in NAMESPACES.items())
    builder = ElementTree.TreeBuilder()
    root = builder.start("packet", {})
    with suppress(ElementTree.ParseError):
        body = re.sub(r"<\?xml\s.*?\?>", "", text, flags=re.DOTALL)
        ElementTree.XMLParser(target=builder).feed(f"<body {declared}>{body}</body>")
    return root


def split_name(name: str) -> tuple[str | None, str]:
    """ElementTree's `{address}name` as the usual prefix, if it is one of `NAMESPACES`, and the name."""
    address, _, local = name.removeprefix("{").rpartition("}")
    return next((prefix for prefix, known in NAMESPACES.items() if known == address), None), local


def fields_in(root: Element, prefix: str) -> dict[str, str]:
    """The fields of one namespace, whether they are written as attributes or as elements."""
    pairs = (pair for element in root.iter() for pair in (*element.attrib.items(), (element.tag, element.text or "")))
    return {split_name(name)[1]: text.strip() for name, text in pairs if split_name(name)[0] == prefix}


def properties_in(root: Element) -> Iterator[Element]:
    """Each property of an XMP packet as an element, also if it is written as an attribute."""
    for description in root.iterfind(".//rdf:RDF/rdf:Description", NAMESPACES):
        for name, text in description.attrib.items():
            if name.startswith("{") and split_name(name)[0] != "rdf":
                element = Element(name)
                element.text = text
                yield element
        yield from description


def photo_layout(fields: Fields, size: Size) -> tuple[Layout | None, str | None]:
    """The `layout` and the `fault` of a picture with these GPano fields."""
    width, height = (_number(fields, f"CroppedAreaImage{side}Pixels") for side in ("Width", "Height"))
    fault = _fault(fields)
    if not fault and width and height and abs(width / height * size[0] / size[1] - 1) > 0.02:
        return None, None  # an editor has cut the picture since, and left the tag
    return "mono" if fields.get("ProjectionType", "").lower() == "equirectangular" and not fault else None, fault


def video_layout(fields: Fields) -> tuple[Layout, str | None]:
    """The `layout` and the `fault` of a video with these V1 fields."""
    return _V1_LAYOUTS.get(fields.get("StereoMode", "").lower(), "mono"), _fault(fields)


def has_first_view(fields: Fields) -> bool:
    """Whether the fields turn the sphere, or say where a player first looks."""
    return any(_number(fields, name) for name in fields if re.fullmatch(r"(InitialView|Pose)\w+Degrees", name))


def _number(fields: Fields, name: str) -> float:
    try:
        return float(fields.get(name, 0))
    except ValueError:
        return 0


def _fault(fields: Fields) -> str | None:
    if (projection := fields.get("ProjectionType", "").lower()) not in ("", "equirectangular"):
        return f"is tagged as the projection {projection[:40]!r}: {EXPORT_THE_SPHERE}"
    for side in ("Width", "Height"):
        part, whole = _number(fields, f"CroppedAreaImage{side}Pixels"), _number(fields, f"FullPano{side}Pixels")
        if 0 < part < _WHOLE * whole:
            return f"is tagged as part of a sphere: its {side.lower()} is {part:g} of {whole:g} pixels"
    return None


def _carried(fields: Fields) -> dict[str, str]:
    """The fields that stay true of an output, such as the heading."""
    return {name: text for name, text in fields.items() if not name.startswith(_REWRITTEN)}


def whole_sphere(fields: Fields, size: Size) -> dict[str, str]:
    """GPano fields for a picture of one whole sphere, with what else its source's `fields` say."""
    sphere = {"ProjectionType": "equirectangular", "CroppedAreaLeftPixels": "0", "CroppedAreaTopPixels": "0"}
    for side, pixels in zip(("Height", "Width"), size, strict=True):
        sphere[f"FullPano{side}Pixels"] = sphere[f"CroppedAreaImage{side}Pixels"] = str(pixels)
    return sphere | _carried(fields)


def xmp_packet(sphere: Fields, properties: list[Element]) -> bytes:
    """An XMP packet with GPano fields and other properties."""
    root = Element("x:xmpmeta")
    description = ElementTree.SubElement(ElementTree.SubElement(root, "rdf:RDF"), "rdf:Description", {"rdf:about": ""})
    description.attrib.update({f"GPano:{name}": text for name, text in sphere.items()})
    description.extend(deepcopy(properties))
    return _serialised(root)


def v1_packet(fields: Fields, layout: Layout) -> bytes:
    """Spherical Video V1 for whole spheres, with what else its source's `fields` say."""
    mode = next((mode for mode, known in _V1_LAYOUTS.items() if known == layout), "mono")
    sphere = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "daovi-lab"}
    sphere |= {"ProjectionType": "equirectangular", "StereoMode": mode}
    root = Element("rdf:SphericalVideo")
    for name, text in (sphere | _carried(fields)).items():
        ElementTree.SubElement(root, f"GSpherical:{name}").text = text
    return b'<?xml version="1.0"?>' + _serialised(root)


def _serialised(root: Element) -> bytes:
    """With the usual prefixes, because many viewers search the text for them."""
    used = set()

    def prefixed(name: str) -> str:
        prefix, local = split_name(name)
        name = f"{prefix}:{local}" if prefix else name
        used.add(name.partition(":")[0])
        return name

    for element in root.iter():
        element.tag = prefixed(element.tag)
        element.attrib = {prefixed(name): text for name, text in element.attrib.items()}
    root.attrib.update({f"xmlns:{prefix}": address for prefix, address in NAMESPACES.items() if prefix in used})
    return ElementTree.tostring(root, encoding="unicode").encode()
