"""The task of filling holes: from a batch of samples to a network's inputs, and from its output to the losses."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import motion, sphere
from ..inpainting.daovi import Fill, feature_flows, first_fill, propagate_images
from ..motion import Motion
from ..nets import Architecture, Discriminator, Inpainter, InpainterArchitecture, Inputs
from ..sphere import size_of
from . import losses
from .batches import ProcessGroup
from .clips import Clip, choose_segments, find_clips
from .examples import Cache, Material, Task, Tensors, estimator_identity, share_out
from .samples import ClipSampler, Sample, measure_clip
from .settings import Data, Loss

EDGE = 17 / 255  # a brightness gradient, for each pixel, at which the flow is half trusted
NO_EDGE = 0.01  # how far the flow is trusted where there is no gradient at all


class Prepared(NamedTuple):
    """A batch, ready for the network."""

    inputs: Any
    truth: Tensor  # (B, T, 3, H, W)
    hidden: Tensor  # (B, T, H, W): where there is no truth


class ReconstructionTask(Task):
    """Reconstruction losses and, if it has a weight, the hinge loss against a temporal patch discriminator."""

    network: Inpainter
    design: InpainterArchitecture

    def __init__(self, network: Inpainter, weights: Loss, discriminator_width: int = 32) -> None:
        super().__init__()
        self.network, self.design, self.weights = network, network.design, weights
        self.discriminator = Discriminator(discriminator_width) if weights.adversarial else None
        self.own_losses: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {}  # a user's, already weighted

    @abstractmethod
    def prepared(self, batch: Any) -> Prepared:
        """The network's inputs for a batch of samples, and what its output is compared with."""

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return self.loss_terms(*self.prepared(batch))

    def loss_terms(self, inputs: Any, truth: Tensor, hidden: Tensor) -> dict[str, Tensor]:
        """Run the network, and return the weighted terms of the loss."""
        local = self.design.local_frames
        painted, scored = self.network(inputs, local).frames, inputs.holes & ~hidden
        # Outside the holes, these two have the true pixels.
        result, before = (clip.where(scored[:, :, None], truth) for clip in (painted, inputs.frames))
        terms = {
            "hole": lambda: losses.l1(painted, truth, scored),
            "valid": lambda: losses.l1(painted, truth, ~inputs.holes),
            "log_error": lambda: losses.log_error(result, truth, scored),
            "local_error": lambda: losses.local_error(result, truth, scored),
            "change": lambda: losses.change(result, before, truth, scored),
            "detail": lambda: losses.lost_detail(result, before, truth, scored),
            "flicker": lambda: losses.flicker(result[:, :local], truth[:, :local], scored[:, :local]),
        }
        weights = self.weights.model_dump()
        found = {name: weights[name] * term().mean() for name, term in terms.items() if weights[name]}
        found |= {name: loss(result, truth, scored) for name, loss in self.own_losses.items()}
        return found | self._adversarial(result, truth)

    def _adversarial(self, result: Tensor, truth: Tensor) -> dict[str, Tensor]:
        """The hinge losses: -D(result) for the network, and ½ (relu(1 - D(truth)) + relu(1 + D(result))) for D.

        Each reaches only its own player's weights, so one backward pass serves both.
        """
        if self.discriminator is None:
            return {}
        generator_loss = -self.discriminator.requires_grad_(False)(result).mean()
        real, filled = self.discriminator.requires_grad_(True)(torch.cat([truth, result.detach()])).chunk(2)
        discriminator_loss = ((1 - real).relu().mean() + (1 + filled).relu().mean()) / 2
        return {"adversarial": self.weights.adversarial * generator_loss, "discriminator": discriminator_loss}

    def score(self, batch: Any) -> tuple[dict[str, Tensor], list[Tensor]]:
        inputs, truth, hidden = self.prepared(batch)
        local = self.design.local_frames
        truth, scored, before = truth[:, :local], (inputs.holes & ~hidden)[:, :local], inputs.frames[:, :local]
        after = self.network(inputs, local).frames[:, :local].clamp(0, 1).where(scored[:, :, None], before)
        scores = {}
        for suffix, clip in (("", after), ("_before", before)):
            scores[f"hole_psnr{suffix}"] = -10 * (losses.area_mean((clip - truth).square(), scored) + 1e-6).log10()
            ours, true = (losses.area_mean(losses.edges(each), scored) + 1e-6 for each in (clip, truth))
            scores[f"detail{suffix}"] = ours / true
        masked = truth * ~inputs.holes[:, :local, None]
        return scores, [clip[0, local // 2] for clip in (masked, before, after, truth)]


class InpaintingTask(ReconstructionTask):
    """DAOVI and its baselines. All that depends on the masks is done in the step, on the device."""

    design: Architecture

    def __init__(self, network: Inpainter, weights: Loss, data: Data, discriminator_width: int = 32) -> None:
        super().__init__(network, weights, discriminator_width)
        self.draw = ClipSampler(self.design.local_frames, self.design.reference_frames, data)
        self.fill: Fill | None = None  # what follows GFCIP, in place of `first_fill`

    def sources(self, data: Data) -> tuple[Sequence[Clip], Sequence[Clip]]:
        motion.find_estimator(data.flow)
        return find_clips(data, max(self.design.frames, data.propagation_frames or 0))

    def prepare(self, material: Material) -> Tensors:
        frames = (255 * material.truth).round().byte()
        return measure_clip(frames, material.hidden, motion.find_estimator(material.data.flow), None)

    def examples(
        self, sources: Sequence[Clip], indices: range, data: Data, cache: Cache, group: ProcessGroup, *, progress: bool
    ) -> list[Path]:
        """One file for each segment of a clip. It does not depend on the network, so all arms of a sweep share it."""
        recipe = (data.frames, data.width, estimator_identity(data.flow))
        files = {
            (clip, index): cache.path("clip", clip.identity, index, *recipe, clip.depth_identity)
            for clip, index in choose_segments(sources, len(indices), data.seed)
        }
        missing: dict[Clip, list[int]] = {}
        for (clip, index), path in files.items():
            if not path.exists():
                missing.setdefault(clip, []).append(index)
        estimator = motion.find_estimator(data.flow, group.device)

        def store(clip: Clip) -> None:
            wanted = sorted(index for index in missing[clip] if not files[clip, index].exists())
            for index, segment in zip(wanted, clip.read(wanted), strict=False):
                stored = measure_clip(segment["frames"], None, estimator, clip.depth, index * clip.length)
                cache.write(files[clip, index], stored)
                cache.check_room(files[clip, index], files.values())

        share_out(store, list(missing), group, "Preparing examples", progress)
        return list(files.values())

    @torch.no_grad()
    def prepared(self, batch: Sample) -> Prepared:
        with torch.autocast(batch.frames.device.type, enabled=False):
            return _prepare(self.design, batch, self.fill)


def _prepare(design: Architecture, batch: Sample, fill: Fill | None) -> Prepared:
    """Hide what lies under the masks, complete the flow and the depth, and run GFCIP."""
    truth = torch.einsum("bij,bnjhw->nbihw", batch.colours, batch.frames / 255).clamp(0, 1)  # time first from here on
    holes, run = batch.holes.transpose(0, 1), batch.flows.shape[1] + 1
    frames = truth * ~holes.unsqueeze(2)
    flows = _complete_flow(batch, frames[:run], holes[:run], needed=design.gfcip or design.odafp)

    propagated, unfilled = propagate_images(design, frames[:run], holes[:run], flows)
    frames = torch.cat([propagated, frames[run:]])
    unfilled = torch.cat([unfilled, holes[run:]]).where(batch.with_gfcip[:, None, None], holes)

    def chosen(field: Tensor, count: int | None = None) -> Tensor:
        """(N, B, ...) to the frames that the network gets, (B, T, ...), or the first `count` of them."""
        return field[batch.chosen[:, :count], torch.arange(field.shape[1], device=field.device)[:, None]]

    # Only ODAFP reads flow and depth, and only those of the local frames.
    local, size = design.local_frames, size_of(batch.depth)
    to_next, to_previous = (chosen(field, local) for field in feature_flows(design, flows, size))
    depth = _complete_depth(chosen(batch.depth.transpose(0, 1), local), chosen(holes, local))
    gaps = chosen(unfilled)
    start = first_fill(design, chosen(frames), gaps)
    if fill:  # it follows the flow, so references outside the run, and clips without GFCIP, keep the first fill
        for clip in batch.with_gfcip.nonzero()[:, 0].tolist():
            own = Motion(flows.forward[:, clip], flows.backward[:, clip])
            filled, times = fill(frames[:run, clip], unfilled[:run, clip], own), batch.chosen[clip]
            start[clip, times < run] = filled[times[times < run]]
    inputs = Inputs(start, chosen(holes), gaps.float(), to_next, to_previous, depth)
    return Prepared(inputs, chosen(truth), chosen(batch.hidden.transpose(0, 1)))


def _complete_flow(batch: Sample, frames: Tensor, holes: Tensor, *, needed: bool) -> Motion:
    """The stored flow, interpolated from round the holes (S, B, H, W) wherever either frame of a pair is hidden.

    As at inference, a vector counts by the edges near it in the masked `frames`: on a blank wall, flow is a guess.
    """
    flows = batch.flows.float().movedim(0, 2)  # (S - 1, 2, B, 3, h, w)
    if not needed:
        return Motion(*torch.zeros_like(flows).unbind(1))
    size = size_of(flows)
    hidden = sphere.resize(holes[:-1] | holes[1:], size)[:, None, :, None]  # (S - 1, 1, B, 1, h, w)
    visible = sphere.soften(hidden) == 0  # clear of the hole's own outline
    east, south = sphere.gradients(sphere.resize(motion.brightness(frames), size))
    strength = east**2 + south**2
    trust = NO_EDGE + strength / (strength + EDGE**2)
    weight = torch.stack([trust[:-1], trust[1:]], 1)[:, :, :, None] * visible
    completed = flows.where(hidden == 0, sphere.interpolate(flows, weight, power=5))
    return Motion(*motion.then_turn(completed, batch.rotations.movedim(0, 2)).unbind(1))


def _complete_depth(measured: Tensor, holes: Tensor) -> Tensor:
    """The stored depth (B, T, 2, h, w), interpolated wherever the holes (B, T, H, W) touch it."""
    nearness, weight = measured.float().flatten(0, 1).unbind(1)
    weight = weight * (sphere.resize(holes.flatten(0, 1), size_of(weight)) == 0)
    completed = motion.complete_depth(torch.stack([nearness, weight], 1), flow=weight[:0])
    return completed.unflatten(0, holes.shape[:2])
