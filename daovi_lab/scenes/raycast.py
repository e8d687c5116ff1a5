"""Ray casting: where rays meet a scene's boxes and capsules at one instant, and the colour there."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .. import sphere
from .scene import GROUND_MARGIN, Scene
from .textures import look_up
from .things import Solid, Triple

SURROUNDINGS, GROUND = -2, -1  # in place of a solid's index
SHADOW = (0.6, 0.63, 0.72)  # the light that the sky alone gives


@dataclass(frozen=True)
class Hits:
    """Where N rays end."""

    distance: Tensor  # (N,): infinite on the surroundings
    solid: Tensor  # (N,): an index over the solids of all things, GROUND or SURROUNDINGS
    shaded: Tensor  # (N,): on the ground and out of the sun


def _passing(origins: Tensor, rays: Tensor, centres: Tensor, radii: Tensor) -> Tensor:
    """Which of N rays, from one point or in one direction, pass through each of G bounding spheres: (G, N)."""
    if len(origins) == 1:
        clearance = sphere.dot(centres - origins, centres - origins) - radii**2
        return (centres - origins) @ rays.T > clearance.abs().sqrt().where(clearance > 0, -torch.inf)[:, None]
    origins, centres = (points - sphere.dot(points, rays)[:, None] * rays for points in (origins, centres))
    # Seen along the rays, |origin − centre|² < radius².
    origin_terms = torch.addmm(sphere.dot(origins, origins), centres, origins.T, alpha=-2)
    return origin_terms < (radii**2 - sphere.dot(centres, centres))[:, None]


def _stretched(footprint: Tensor, cosine: Tensor) -> Tensor:
    """The length (N,) of surface under a pixel: a slanting look covers more."""
    return footprint / cosine.abs().clamp_min(1e-6) ** 0.75


class Instant:
    """A scene with every solid in its place for one time."""

    def __init__(self, scene: Scene, time: float) -> None:
        self.scene = scene
        self.solids = [solid for thing in scene.things for solid in thing.solids]
        turns, centres = zip(*(thing.poses(time) for thing in scene.things), strict=True)
        self.turns, self.centres = torch.cat(turns), torch.cat(centres)
        self.half = torch.tensor([solid.half for solid in self.solids])
        self.round = torch.tensor([solid.round for solid in self.solids])
        self.looks = torch.tensor([(*solid.colour, solid.texture, solid.tile) for solid in self.solids])
        self.owners = torch.tensor([index for index, thing in enumerate(scene.things) for _ in thing.solids])
        radii = torch.where(self.round, self.half[:, 0] + self.half[:, 1], sphere.length(self.half))
        self._bounds = []  # the solids of each thing, and the centre and radius of their bounding sphere
        for index in range(len(scene.things)):
            members = (self.owners == index).nonzero()[:, 0].tolist()
            centre = self.centres[members].mean(0)
            radius = (sphere.length(self.centres[members] - centre) + radii[members]).max()
            self._bounds.append((members, centre, radius))

    def cast(self, origin: Tensor, rays: Tensor) -> tuple[Hits, Hits]:
        """Where rays (N, 3) from one point (3,) end: without the unwanted things, and with them."""
        distance = (-origin[1] / rays[:, 1]).where(rays[:, 1] > 1e-6, 1e6)
        x, _, z = (origin + rays * distance[:, None]).unbind(-1)
        middle = self.scene.ground_length / 2
        paved = (x.abs() < GROUND_MARGIN) & ((z - middle).abs() < GROUND_MARGIN + middle) & (rays[:, 1] > 1e-6)
        solid = torch.where(paved, GROUND, SURROUNDINGS)
        empty = Hits(distance.where(paved, torch.inf), solid, torch.zeros_like(paved))
        clean = self._add_things(empty, origin, rays, unwanted=False)
        return clean, self._add_things(clean, origin, rays, unwanted=True)

    def _add_things(self, hits: Hits, origin: Tensor, rays: Tensor, *, unwanted: bool) -> Hits:
        distance, solid = hits.distance.clone(), hits.solid.clone()
        self._intersect_things(origin[None], rays, distance, solid, unwanted)
        # A second ray, from the ground towards the sun, finds the shadows.
        lit = ((solid == GROUND) & ~hits.shaded).nonzero()[:, 0]
        points = sphere.vectors(*(origin + rays[lit] * distance[lit, None]).unbind(-1))
        blocker = solid[lit]
        self._intersect_things(points, self.scene.sun[None], torch.full((len(lit),), torch.inf), blocker, unwanted)
        return Hits(distance, solid, (hits.shaded & (solid == GROUND)).index_put((lit,), blocker != GROUND))

    def _intersect_things(self, origins: Tensor, rays: Tensor, distance: Tensor, solid: Tensor, unwanted: bool) -> None:
        """Shorten `distance` and update `solid` (N,) in place. Of `origins` and `rays` one is (1, 3), one (N, 3)."""
        bounds = [
            bound for bound, thing in zip(self._bounds, self.scene.things, strict=True) if thing.unwanted == unwanted
        ]
        if not bounds:
            return
        # Only the rays that pass through a whole thing's bounding sphere are tried on its solids.
        groups, centres, radii = zip(*bounds, strict=True)
        passing_each = _passing(origins, rays, torch.stack(centres), torch.stack(radii))
        for members, passing in zip(groups, passing_each, strict=True):
            near = passing.nonzero()[:, 0]
            if not len(near):
                continue
            starts, headings = (array.T if len(array) == 1 else array.T[:, near] for array in (origins, rays))
            into = self.turns[members].mT
            starts, headings = into @ (starts - self.centres[members, :, None]), into @ headings
            for member, start, heading in zip(members, starts, headings, strict=True):
                met, reached = _intersect(self.solids[member], start.T, heading.T)
                closer = (reached < distance[near[met]]).nonzero()[:, 0]
                hit = near[met[closer]]
                distance[hit], solid[hit] = reached[closer], member

    def to_own_axes(self, points: Tensor, solid: Tensor) -> Tensor:
        """Points (N, 3) of the world in the axes of the solids (N,)."""
        return sphere.turn(points - self.centres[solid], self.turns[solid].mT)

    def to_world(self, points: Tensor, solid: Tensor) -> Tensor:
        """The inverse of `to_own_axes`."""
        return sphere.turn(points, self.turns[solid]) + self.centres[solid]

    def shade(self, hits: Hits, origin: Tensor, rays: Tensor, sky: Tensor, pixel_angle: float) -> Tensor:
        """The colours (3, N) at the ends of rays (N, 3), for pixels `pixel_angle` wide, under the panorama `sky`."""
        colours = torch.empty(3, len(rays))
        far = (hits.solid == SURROUNDINGS).nonzero()[:, 0]
        paved = (hits.solid == GROUND).nonzero()[:, 0]
        solid = (hits.solid >= 0).nonzero()[:, 0]
        points, footprint = origin + rays * hits.distance[:, None], hits.distance * pixel_angle
        colours[:, far] = sphere.sample(sky, rays[far])

        x, _, z = (points[paved] / self.scene.ground_tile).unbind(-1)
        stretched = _stretched(footprint[paved], rays[paved, 1]) / self.scene.ground_tile
        paving = look_up(self.scene.textures, torch.tensor(self.scene.ground_texture), x, z, stretched)
        light = torch.where(hits.shaded[paved], torch.tensor(SHADOW)[:, None], 1)
        colours[:, paved] = paving * light * torch.tensor(self.scene.ground_colour)[:, None]

        index = hits.solid[solid]
        normal, u, v = _surface(self.half[index], self.round[index], self.to_own_axes(points[solid], index))
        normal = sphere.turn(normal, self.turns[index])
        colour, texture, tile = self.looks[index, :3].T, self.looks[index, 3], self.looks[index, 4]
        stretched = _stretched(footprint[solid], sphere.dot(normal, rays[solid]))
        pattern = look_up(self.scene.textures, texture, u / tile, v / tile, stretched / tile)
        light = torch.tensor(SHADOW)[:, None] * (1 - 0.3 * normal[:, 1]) + 0.45 * (normal @ self.scene.sun).clamp_min(0)
        colours[:, solid] = pattern * colour * light
        return colours.clamp(0, 1)


def _intersect(solid: Solid, origin: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """Which (n,) of the rays (N, 3), in the solid's own axes, may meet it, and how far on (n,): infinite for a miss."""
    near, distance = (_capsule if solid.round else _box)(solid.half, origin, direction)
    return near, distance.where(distance > 0, torch.inf)


def _box(half: Triple, origin: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """The slab method: a ray is in the box while it is between all three pairs of faces."""
    middle, slack = -origin / direction, (origin.new_tensor(half) / direction).abs()
    enter = (middle - slack).nan_to_num(-torch.inf).amax(-1)
    leave = (middle + slack).nan_to_num(torch.inf).amin(-1)
    near = (enter <= leave).nonzero()[:, 0]
    return near, enter[near]


def _capsule(half: Triple, origin: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """Solves one quadratic for an endless tube, and another for the ball at the nearer end."""
    radius, reach, _ = half
    (ox, oy, oz), (dx, dy, dz) = origin.unbind(-1), direction.unbind(-1)
    a, b, c = (dx * dx + dz * dz).clamp_min(1e-12), ox * dx + oz * dz, ox * ox + oz * oz - radius**2
    tube_discriminant = b * b - a * c
    near = (tube_discriminant > 0).nonzero()[:, 0]  # most rays miss even the endless tube
    a, b, c, oy, dy = (term.expand_as(tube_discriminant)[near] for term in (a, b, c, oy, dy))
    tube = (-b - tube_discriminant[near].sqrt()) / a
    height = oy + tube * dy
    above_end = oy - height.clamp(-reach, reach)
    along = b + above_end * dy
    end_discriminant = along * along - c - above_end * above_end
    end = (-along - end_discriminant.abs().sqrt()).where(end_discriminant > 0, torch.inf)
    return near, tube.where(height.abs() <= reach, end)


def _surface(half: Tensor, is_round: Tensor, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The normals (N, 3) and the texture's two coordinates (N,) at points (N, 3) on solids with `half` (N, 3)."""
    x, y, z = point.unbind(-1)
    ball = sphere.normalise(sphere.vectors(x, y - y.clamp(-half[:, 1], half[:, 1]), z))
    face = torch.eye(3, device=point.device)[(point.abs() / half.clamp_min(1e-6)).argmax(-1)] * point.sign()
    lid = (face[:, 1] != 0) & ~is_round
    u = torch.where(is_round, torch.atan2(x, z) * half[:, 0], torch.where(lid, x, x + z))
    return torch.where(is_round[:, None], ball, face), u, torch.where(lid, z, y)
