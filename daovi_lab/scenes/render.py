"""Pictures of a scene through any camera, with exact depth, pose, masks and flow; and a real camera's flaws."""

import math
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import media, sphere
from .._support.threads import parallel_map
from ..sphere import Camera
from .raycast import Hits, Instant
from .scene import Scene

_SUBPIXELS = ((-0.375, -0.125), (0.125, -0.375), (0.375, 0.125), (-0.125, 0.375))


@dataclass(frozen=True)
class Layer:
    """A picture and its geometry. All but `image` hold for the centre of each pixel."""

    image: Tensor  # (3, H, W) in 0 to 1
    depth: Tensor  # (H, W): metres along the ray; infinite on the surroundings
    things: Tensor  # (H, W): an index into `Scene.things`, or -1
    solids: Tensor  # (H, W): as `Hits.solid`


@dataclass(frozen=True)
class View:
    """What a camera records of a scene at one time."""

    scene: Scene
    time: float
    camera: Camera
    seen: Layer
    clean: Layer  # without the unwanted things and their shadows
    hole: Tensor  # (H, W): the pixels that those touch; elsewhere the two layers are equal
    rotation: Tensor  # (3, 3): from the camera's axes to the world's
    position: Tensor  # (3,)

    def flow(self, time: float, *, clean: bool = False) -> Tensor:
        """The exact flow (3, H, W) to the view at another time: each pixel's direction then, minus its own."""
        layer, rays = self.clean if clean else self.seen, sphere.rays(self.camera)
        outward = sphere.turn(rays, self.rotation)
        points, on_solid = self.position + outward * layer.depth[..., None], layer.solids >= 0
        index = layer.solids[on_solid]
        own = Instant(self.scene, self.time).to_own_axes(points[on_solid], index)
        points[on_solid] = Instant(self.scene, time).to_world(own, index)
        rotation, position = self.scene.camera_pose(time)
        outward = torch.where(layer.depth.isinf()[..., None], outward, points - position)
        return (sphere.normalise(sphere.turn(outward, rotation.mT)) - rays).movedim(-1, 0)


def render(scene: Scene, time: float, camera: Camera) -> View:
    """The scene at `time` seconds. Pixels on an outline take four more rays, for antialiasing."""
    size, instant = camera.size, Instant(scene, time)
    rotation, position = scene.camera_pose(time)
    middle = torch.tensor([[size[1] / 2, size[0] / 2], [size[1] / 2, size[0] / 2 + 1]])
    pixel_angle = float(sphere.geodesic_distance(*camera.unproject(middle)))
    rows = min(scene.surroundings.shape[1], round(1.3 * math.pi / pixel_angle))
    sky = sphere.resize(scene.surroundings, (rows, 2 * rows))

    def shoot(pixels: Tensor) -> tuple[tuple[Hits, Hits], Tensor, Tensor]:
        rays = sphere.turn(camera.unproject(pixels), rotation)
        clean, seen = instant.cast(position, rays)
        touched = (clean.solid != seen.solid) | (clean.shaded != seen.shaded)
        colours = instant.shade(clean, position, rays, sky, pixel_angle).repeat(2, 1, 1)
        changed = Hits(seen.distance[touched], seen.solid[touched], seen.shaded[touched])
        colours[1][:, touched] = instant.shade(changed, position, rays[touched], sky, pixel_angle)
        return (clean, seen), colours, touched

    pixels = sphere.pixel_grid(size).flatten(0, 1)
    hits, colours, hole = shoot(pixels)
    outlines = torch.stack(
        [_outline(layer.solid.view(size)) | _outline(layer.shaded.view(size)) for layer in hits]
    ).flatten(1)
    edge = outlines.any(0).nonzero()[:, 0]
    _, finer, touched = shoot((pixels[edge, None] + torch.tensor(_SUBPIXELS)).flatten(0, 1))
    colours[..., edge] = finer.unflatten(-1, (-1, 4)).mean(-1)
    hole[edge] |= touched.view(-1, 4).any(-1)

    def layer(index: int) -> Layer:
        solids = hits[index].solid.view(size)
        things = instant.owners[solids.clamp_min(0)].where(solids >= 0, -1)
        return Layer(colours[index].view(3, *size), hits[index].distance.view(size), things, solids)

    return View(scene, time, camera, layer(1), layer(0), hole.view(size), rotation, position)


def distances(scene: Scene, time: float, camera: Camera) -> Tensor:
    """The `depth` (H, W) of what `render` would show, without the cost of its picture."""
    rotation, position = scene.camera_pose(time)
    rays = sphere.turn(sphere.rays(camera), rotation).flatten(0, 1)
    return Instant(scene, time).cast(position, rays)[1].distance.view(camera.size)


def _outline(labels: Tensor) -> Tensor:
    """The pixels (H, W) with a neighbour of another label."""
    across, down = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    return F.pad(across, (1, 0)) | F.pad(across, (0, 1)) | F.pad(down, (0, 0, 1, 0)) | F.pad(down, (0, 0, 0, 1))


@dataclass(frozen=True, repr=False)
class Film:
    """A generated clip, with what a perfect removal would give. In a notebook it shows itself."""

    frames: Tensor  # (T, 3, H, W) in 0 to 1
    clean: Tensor  # (T, 3, H, W)
    holes: Tensor  # (T, H, W)

    def __repr__(self) -> str:
        return f"<Film: {len(self.frames)} frames of {self.frames.shape[3]}×{self.frames.shape[2]}>"


def film(scene: Scene, frames: int, width: int = 304, rate: float = 30.0) -> Film:
    """An equirectangular clip of the scene, at `rate` frames a second."""
    camera = sphere.Equirectangular((width // 2, width))

    def pictures(index: int) -> tuple[Tensor, Tensor, Tensor]:
        view = render(scene, index / rate, camera)
        return view.seen.image, view.clean.image, view.hole

    seen, clean, holes = zip(*parallel_map(pictures, range(frames)), strict=True)
    return Film(torch.stack(seen), torch.stack(clean), torch.stack(holes))


def add_flaws(frames: Tensor, seed: int, *, clean: bool = False) -> Tensor:
    """Frames (T, 3, H, W) in 0 to 1 with seeded blur, shading, changing exposure, noise and compression.

    `clean` ones have hardly any of the last two, like footage that has been shrunk from a far larger size.
    """
    random = Random(f"flaws {seed}")
    noise = torch.Generator().manual_seed(random.getrandbits(32))
    size, times = sphere.size_of(frames), torch.arange(len(frames)).view(-1, 1, 1, 1)

    frames = torch.lerp(frames, sphere.soften(frames), random.uniform(-0.5, 0.6))  # below 0 this sharpens
    shutter = random.choice([0, 0, 0.1, 0.2])  # motion blur
    frames = torch.lerp(frames, torch.cat([frames[:1], frames[:-1]]), shutter)

    # Vignetting: lenses shade the picture in a pattern that stays with the camera while the scene passes.
    shading = sphere.resize(torch.randn(4, 8, generator=noise), size) * random.uniform(0, 0.06)
    swing = random.choice([0, 0.02, 0.15]) * (times * random.uniform(0.02, 0.2) + random.uniform(0, math.tau)).sin()
    flicker = random.choice([0, 0, 0.005]) * torch.randn(times.shape, generator=noise)
    balance = 0.05 * torch.randn(3, 1, 1, generator=noise) + random.uniform(-0.3, 0.3)
    frames = frames.clamp_min(0) ** random.uniform(0.8, 1.4) * (shading + swing + flicker + balance).exp()

    grain, quality = (0.2, None) if clean else (random.choice([0.3, 0.5, 1, 2.5]), random.choice([None, None, 95, 85]))
    stored = media.to_frames(frames + torch.randn(frames.shape, generator=noise) * grain / 255)
    if quality:
        files = (cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1] for frame in stored)
        stored = np.array([cv2.imdecode(file, cv2.IMREAD_COLOR) for file in files])
    return media.to_tensor(stored)
