"""Pictures of a scene through any camera, with exact depth, pose, masks and flow."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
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
    """The scene at `time` seconds. Pixels on an outline take four more rays, which smooths it."""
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
    outlines = torch.stack([_outline((2 * layer.solid + layer.shaded).view(size)) for layer in hits]).flatten(1)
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

    return Film(*map(torch.stack, zip(*parallel_map(pictures, range(frames)), strict=True)))
