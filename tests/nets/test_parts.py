import math

import pytest
import torch
import torch.nn.functional as F
from helpers import direction_picture, shaken
from hypothesis import given
from hypothesis import strategies as st

from daovi_lab import nets, sphere
from daovi_lab.nets import attention, layers
from daovi_lab.nets.blend.network import upsample_at
from daovi_lab.nets.completion import mixing_weights
from daovi_lab.nets.transformer import Patches

TINY = nets.ARCHITECTURES["tiny"]


@given(st.integers(2, 9), st.integers(0, 2), st.integers(0, 4))
def test_padding_by_lookup_is_the_spheres(height, rows, columns):
    features = torch.randn(2, 3, height, 2 * height)
    assert torch.equal(layers.pad(features, rows, columns, True), sphere.pad(features, rows, columns))


@given(st.floats(-100, 100), st.floats(-60, 60))
def test_a_wrapped_pixel_is_on_the_panorama_and_looks_the_same_way(x, y):
    pixel, size = torch.tensor([x, y], dtype=torch.float64), (10, 20)
    wrapped = sphere.wrap_pixel(pixel, size)
    assert -0.5001 <= wrapped[0] <= 19.5001 and -0.5001 <= wrapped[1] <= 9.5001
    assert torch.allclose(sphere.pixel_to_direction(wrapped, size), sphere.pixel_to_direction(pixel, size), atol=1e-9)


@pytest.mark.parametrize("make", [lambda flag: nets.SphereConv(4, 4, flag), lambda flag: nets.ACDConv(4, flag)])
def test_only_sphere_padding_makes_the_seam_invisible(make):
    features = torch.randn(1, 4, 8, 16)
    for on_sphere in (True, False):
        layer = make(on_sphere)
        assert torch.allclose(layer(features.roll(5, -1)), layer(features).roll(5, -1), atol=1e-5) == on_sphere


def test_acdconv_mixes_four_dilated_convolutions_by_weights_that_sum_to_one():
    layer, features = shaken(nets.ACDConv(4, on_sphere=False)), torch.randn(2, 4, 8, 16)
    branches = [
        F.conv2d(features, branch.weight, branch.bias, padding=dilation, dilation=dilation).relu()
        for branch, dilation in zip(layer.branches, [(1, 1), (1, 2), (1, 4), (2, 1)], strict=True)
    ]
    weights = layer.attention(sum(branches).mean((2, 3)) / 4)
    assert torch.allclose(weights.sum(1), torch.ones(2, 4)) and not torch.allclose(weights[0], weights[1])
    expected = sum(branch * weights[:, index, :, None, None] for index, branch in enumerate(branches))
    assert torch.allclose(layer(features), expected, atol=1e-5)


@pytest.mark.parametrize("size", [(8, 16), (7, 15)])
def test_upsampling_some_pixels_is_upsampling_all(size):
    features, pixels = torch.randn(2, 3, 4, 8), torch.randperm(2 * math.prod(size))[:150]
    whole = layers.upsample(features, size, True)
    assert torch.allclose(whole, sphere.resize(features, (8, 16))[..., : size[0], : size[1]], atol=1e-6)
    expected = whole.permute(0, 2, 3, 1).flatten(0, 2)[pixels]
    assert torch.allclose(upsample_at(features, size, pixels, True), expected, atol=1e-6)


@given(st.lists(st.floats(-200, 200), min_size=1, max_size=8))
def test_shares_start_at_zero_and_stay_bounded(logits):
    logits = torch.tensor(logits)
    assert mixing_weights(0 * logits, 0, 2.0).abs().max() < 1e-7
    shares = mixing_weights(logits, 0, 2.0)
    assert shares.min() > -0.12 and shares.sum() <= 1


def test_a_deformable_convolution_without_offsets_is_a_convolution():
    layer, features = nets.DeformableConv(6), torch.randn(2, 6, 8, 16)
    result = layer(features, torch.zeros(2, 3, 9, 2, 8, 16), torch.full((2, 3, 9, 8, 16), 0.5))
    assert torch.allclose(result, layer.kernel(sphere.pad(features, 1) / 2), atol=1e-4)


def test_deformable_taps_go_over_the_seam_and_the_poles():
    size, layer = (32, 64), nets.DeformableConv(3)
    with torch.no_grad():
        layer.kernel.weight.zero_()[:, :, 1, 1] = torch.eye(3)
        layer.kernel.bias.zero_()
    offsets = 40 * torch.randn(1, 1, 9, 2, *size)
    result = layer(direction_picture(size)[None], offsets, torch.ones(1, 1, 9, *size))
    expected = sphere.pixel_to_direction(sphere.pixel_grid(size) + offsets[0, 0, 4].movedim(0, -1), size)
    assert (result[0].movedim(0, -1) - expected).abs().max() < 0.005


@pytest.mark.parametrize("on_sphere", [True, False])
def test_the_deformable_convolution_and_its_gradients_are_torchvisions(on_sphere):
    ops = pytest.importorskip("torchvision.ops")
    layer, features = nets.DeformableConv(8, on_sphere), torch.randn(2, 8, 20, 40, requires_grad=True)
    offsets = (6 * torch.rand(2, 4, 9, 2, 20, 40) - 3).requires_grad_()
    modulation = torch.rand(2, 4, 9, 20, 40, requires_grad=True)
    inner = slice(5, -5) if on_sphere else slice(None)  # torchvision reads zeros past the border
    ours = layer(features, offsets, modulation)[..., inner, inner]
    kernel, y_first = layer.kernel, offsets.flip(3).flatten(1, 3)
    theirs = ops.deform_conv2d(features, y_first, kernel.weight, kernel.bias, padding=1, mask=modulation.flatten(1, 2))
    theirs = theirs[..., inner, inner]
    assert torch.allclose(ours, theirs, atol=1e-4)
    inputs = [features, offsets, modulation, kernel.weight]
    for a, b in zip(*(torch.autograd.grad(out.square().sum(), inputs) for out in (ours, theirs)), strict=True):
        assert (a - b).norm() < 5e-3 * b.norm()


def test_guidance_starts_near_one():
    guidance = nets.DistortionGuidance(5)(20)
    assert guidance.shape == (5, 20, 1) and 0.5 < guidance.min() < guidance.max() < 1.6


def test_guidance_is_made_from_equation_10():
    generator = nets.DistortionGuidance(1, hidden=1)
    with torch.no_grad():  # pass the map straight through, and weight it by sigmoid(0)
        for parameter in generator.parameters():
            parameter.zero_()
        generator.lift.weight[..., 1] = generator.value.weight[..., 1] = 1
    equation_10 = [math.cos((row + 0.5 - 20 / 2) * math.pi / 20) for row in range(20)]
    assert (2 * generator(20)).flatten().tolist() == pytest.approx(equation_10, abs=1e-6)


def test_guidance_weights_offsets_before_the_flow_and_modulation_before_the_sigmoid():
    network = nets.OffsetNetwork(4, TINY)
    with torch.no_grad():
        network.layers[-1].weight.zero_()
        network.layers[-1].bias.copy_(torch.tensor([math.atanh(0.5), -math.atanh(0.25), math.log(3)]).repeat(9))
        for parameter in network.guidance.parameters():
            parameter.zero_()
        network.guidance.value.bias.fill_(4)  # G = 2
    sampling = network(torch.randn(1, 4, 6, 12), torch.tensor([10.0, 20.0]).view(1, 2, 1, 1).expand(1, 2, 6, 12))
    assert sampling.offsets[0, 0, 7, :, 2, 5].tolist() == pytest.approx([10 + 3, 20 - 1.5])
    assert sampling.modulation.flatten().tolist() == pytest.approx([9 / 10] * 9 * 72)
    convolutions = [type(layer).__name__ for layer in network.layers[::2]]
    assert convolutions == ["SphereConv", "ACDConv", "SphereConv", "SphereConv"]


def test_odafp_that_starts_as_a_warp_carries_the_last_frame_along_a_known_shift():
    odafp, carried = nets.ODAFP(nets.ARCHITECTURES["paper-mini"].model_copy(update={"gated": False})), {}
    for name in ("from_future", "from_past"):
        branch = getattr(odafp, name)
        torch.nn.init.zeros_(branch.offsets.layers[-1].weight)
        branch.register_forward_hook(lambda _, __, output, name=name: carried.update({name: output[:, 0]}))
    # The picture moves right by 1 column and then by 3. Only the last frame shows it.
    picture, shifts = torch.randn(32, 8, 16), (0, 1, 4)
    features, masks = torch.zeros(1, 3, 32, 8, 16), torch.zeros(1, 3, 2, 8, 16)
    features[0, 2] = picture.roll(4, -1)
    to_next, to_previous = torch.zeros(2, 1, 3, 3, 8, 16)
    to_next[0, 0, 0], to_next[0, 1, 0], to_previous[0, 1, 0], to_previous[0, 2, 0] = 1, 3, -1, -3
    odafp(features, masks, to_next, to_previous, masks)
    expected = torch.stack([picture.roll(shift, -1) for shift in shifts])
    assert torch.allclose(carried["from_future"].flip(0), expected, atol=1e-3)
    assert torch.allclose(carried["from_past"], expected, atol=1e-3)


@given(st.integers(0, 5), st.integers(-3, 3))
def test_untrained_gated_odafp_brings_unfilled_pixels_from_the_one_frame_that_shows_them(showing, shift):
    odafp = nets.ODAFP(nets.ARCHITECTURES["paper-mini"])
    for layer in (odafp.from_future.offsets.layers[-1], odafp.from_past.offsets.layers[-1], odafp.fuse[-1]):
        torch.nn.init.zeros_(layer.weight)
    picture, hole = torch.randn(32, 8, 16), torch.rand(1, 8, 16) < 0.3
    truth = torch.stack([picture.roll(t * shift, -1) for t in range(6)])
    masks = torch.stack([hole.roll(t * shift, -1) * (t != showing) for t in range(6)]).float().expand(-1, 2, -1, -1)
    flow = torch.zeros(1, 6, 3, 8, 16)
    flow[:, :, 0] = shift
    features = truth * (1 - masks[:, :1])

    change = odafp(features[None], masks[None], flow, -flow, masks[None])[0] - features
    # The branch from the past reaches every frame. That from the future reaches only those before the one that shows.
    branches = torch.tensor([2 if t < showing else 1 for t in range(6)]).view(6, 1, 1, 1)
    assert torch.allclose(change, nets.odafp.SKIP_GAIN * branches * (truth - features), atol=5e-3)


def test_alignment_undoes_the_flow():
    sweep, current, context = shaken(nets.PropagationBranch(TINY)), torch.randn(1, 16, 8, 16), torch.randn(1, 10, 8, 16)
    with torch.no_grad():
        sweep.offsets.layers[0].weight[:, 32:34] = 0  # so that it does not look at the flow itself
    still, moving = torch.zeros(2, 1, 3, 8, 16)
    moving[:, 0] = 5
    aligned = sweep.align(current, current.roll(5, -1), moving, context)
    assert torch.allclose(aligned, sweep.align(current, current, still, context), atol=1e-3)


def test_odafp_carries_features_both_ways_in_time():
    odafp, features = shaken(nets.ODAFP(TINY)), torch.randn(1, 3, 16, 8, 16, requires_grad=True)
    masks, link = torch.zeros(1, 3, 2, 8, 16), torch.zeros(1, 3, 3, 8, 16)
    result = odafp(features, masks, link, link, masks)
    for frame, other in ((0, 2), (2, 0)):
        assert torch.autograd.grad(result[:, frame].sum(), features, retain_graph=True)[0][:, other].abs().max() > 1e-4


def test_flat_patches_are_unfold_and_fold():
    features, patches = torch.randn(2, 3, 10, 20), Patches((10, 20), False, torch.device("cpu"))
    ours, theirs = patches.split(features.permute(0, 2, 3, 1)), F.unfold(features, 7, padding=3, stride=3)
    assert torch.equal(ours.reshape(2, -1, 49, 3), theirs.view(2, 3, 49, -1).permute(0, 3, 2, 1))
    folded = F.fold(theirs, (10, 20), 7, padding=3, stride=3)
    assert torch.allclose(patches.compose(ours).permute(0, 3, 1, 2), folded, atol=1e-5)


def test_patches_on_the_sphere_compose_to_what_was_split():
    features, patches = torch.randn(2, 10, 20, 3), Patches((10, 20), True, torch.device("cpu"))
    assert torch.allclose(patches.compose(patches.split(features)) / patches.overlap, features, atol=1e-5)


def masked_dense_attention(layer, tokens, touched):
    """One clip through torch's own attention, with a mask written token by token."""
    frames, height, width, channels = tokens.shape
    summary = layer.global_tokens(tokens[None])[0]
    count = height * width
    allowed = torch.zeros(frames, height, width, frames, count + summary.shape[1], dtype=torch.bool)
    for top in range(0, height, 5):
        for left in range(0, width, 9):
            window = allowed[:, top : top + 5, left : left + 9]
            busy = touched[top : top + 5, left : left + 9].any()
            bottom, right = min(top + 5, height), min(left + 9, width)
            for y in range(top - 3 * busy, bottom + 3 * busy):
                for x in range(left - 5 * busy, right + 5 * busy):
                    if not layer.on_sphere and not (0 <= y < height and 0 <= x < width):
                        continue
                    over = not 0 <= y < height
                    row, column = (-1 - y) % height if over else y, (x + over * width // 2) % width
                    for t in range(frames):
                        window[t, ..., slice(layer.parity, None, 2) if busy else t, row * width + column] = True
            window[..., layer.parity :: 2, count:] = busy
    dense = torch.nn.MultiheadAttention(channels, layer.heads)
    dense.in_proj_weight.data = torch.cat([layer.query.weight, layer.key_value.weight])
    dense.in_proj_bias.data = torch.cat([layer.query.bias, layer.key_value.bias])
    dense.out_proj.load_state_dict(layer.out.state_dict())
    keys = torch.cat([tokens.flatten(1, 2), summary], 1).flatten(0, 1)
    return dense(tokens.flatten(0, 2), keys, keys, attn_mask=~allowed.flatten(3).flatten(0, 2))[0].view_as(tokens)


@pytest.mark.parametrize("size", [(13, 26), (5, 10)])
@pytest.mark.parametrize(("on_sphere", "parity"), [(True, 0), (True, 1), (False, 1)])
def test_sparse_attention_is_dense_attention_under_a_mask(size, on_sphere, parity, monkeypatch):
    layer, tokens = nets.SparseAttention(8, 2, parity, on_sphere), 3 * torch.randn(3, 3, *size, 8)
    touched = torch.zeros(3, *size, dtype=torch.bool)
    touched[0, 0, 0] = touched[0, -1, -1] = touched[1] = True
    expected = torch.stack([masked_dense_attention(layer, *clip) for clip in zip(tokens, touched, strict=True)])
    assert torch.allclose(layer(tokens, touched), expected, atol=1e-4)
    # On a GPU every window is computed both ways, and the mask then chooses.
    monkeypatch.setattr(attention, "_candidates", lambda wanted: torch.arange(len(wanted)))
    assert torch.allclose(layer(tokens, touched), expected, atol=1e-4)


def test_sparse_attention_in_one_window_of_one_frame_is_dense():
    sparse, tokens = nets.SparseAttention(8, 2), torch.randn(1, 1, *attention.WINDOW, 8)
    clear = torch.zeros(1, *attention.WINDOW, dtype=torch.bool)
    assert torch.allclose(sparse(tokens, clear), nets.DenseAttention.forward(sparse, tokens, clear), atol=1e-5)
