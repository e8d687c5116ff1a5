"""ProPainter's official weights. Only seeded stand-ins for them are run."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import daovi_lab as dl
from daovi_lab import nets
from daovi_lab.tasks import make_task
from daovi_lab.training import choose

ORACLE = Path(__file__).parents[3] / "shared" / "propainter"
needs_oracle = pytest.mark.skipif(not ORACLE.is_dir(), reason="needs the output of ProPainter's official code")
NARROW = {"residual": False, "official": True, "start_as_warp": False, "gated": False}


@pytest.fixture(scope="module")
def official_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("official") / "ProPainter.pth"
    torch.save(runpy.run_path(ORACLE / "weights.py")["seeded_state"](), path)
    yield path
    path.unlink()


def flow_and_validity(there, back):
    """As the official code prepares them for its feature propagation, on a flat picture."""
    there, back = (F.interpolate(flow, scale_factor=0.25, mode="bilinear") / 4 for flow in (there, back))
    height, width = there.shape[-2:]
    pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1)
    grid = 2 * (pixels + there.movedim(1, -1)) / torch.tensor([width - 1, height - 1]) - 1
    back = F.grid_sample(back, grid, align_corners=True)
    valid = (there + back).square().sum(1) < 0.01 * (there.square() + back.square()).sum(1) + 0.5
    return torch.cat([there, valid[:, None]], 1)


@pytest.fixture(scope="module")
def oracle():
    given = {name: torch.from_numpy(array).float() for name, array in np.load(ORACLE / "reference.npz").items()}
    to_next = F.pad(flow_and_validity(given["forward"], given["backward"]), (0, 0, 0, 0, 0, 0, 0, 1))
    to_previous = F.pad(flow_and_validity(given["backward"], given["forward"]), (0, 0, 0, 0, 0, 0, 1, 0))
    depth = torch.rand(3, 2, 26, 50)
    fields = ((given["frames"] + 1) / 2, given["holes"].bool(), given["unfilled"], to_next, to_previous, depth)
    return nets.Inputs(*(field[None] for field in fields)), given


@torch.no_grad()
def propagated_and_painted(network, inputs, local):
    found = []
    with network.odafp.register_forward_hook(lambda _, __, output: found.append(output[0])):
        painted = network.eval()(inputs, local).frames[0]
    return found[0], painted


@needs_oracle
def test_the_official_file_gives_the_official_output(official_file, oracle):
    inputs, given = oracle
    features, painted = propagated_and_painted(nets.load_inpainter(official_file), inputs, 3)
    assert (features[:, :4] - given["propagated"]).abs().max() < 1e-4 * given["propagated"].abs().max()
    assert (2 * painted[:3] - 1 - given["output"]).abs().max() < 1e-4


@needs_oracle
def test_a_daovi_begun_from_it_has_the_official_features(official_file, oracle):
    inputs, given = oracle
    settings = choose("paper", start=official_file, model={"sphere_padding": False, "transformer": False})
    features, _ = propagated_and_painted(make_task(settings).network, inputs, 3)
    assert settings.model.depth and settings.model.acdconv and settings.model.guidance
    assert (features[:, :4] - given["propagated"]).abs().max() < 1e-4 * given["propagated"].abs().max()


@pytest.fixture
def narrow(tmp_path):
    """A small ProPainter with the official details, and its checkpoint."""
    network = nets.build(choose("propainter", model=NARROW).model)
    for branch in (network.odafp.from_future, network.odafp.from_past):
        torch.nn.init.normal_(branch.offsets.layers[-1].weight, std=0.05)  # so that the offsets matter
    nets.save_network(network, network.design, tmp_path / "narrow.safetensors")
    return network, tmp_path / "narrow.safetensors"


def random_inputs(count, height, width):
    holes = torch.rand(1, count, height, width) < 0.3
    flows = torch.rand(2, 1, count, 3, height // 4, width // 4)
    return nets.Inputs(torch.rand(1, count, 3, height, width), holes, holes.float(), *flows, flows[0, :, :, :2])


def test_padding_on_the_sphere_changes_them_only_near_the_seam_and_the_poles(narrow):
    inputs = random_inputs(2, 192, 384)
    daovi = make_task(choose("paper-mini", start=narrow[1], model=NARROW)).network
    (ours, _), (theirs, _) = (propagated_and_painted(network, inputs, 2) for network in (daovi, narrow[0]))
    difference = (ours - theirs).abs()
    assert difference[..., 20:-20, 20:-20].max() < 1e-4 and difference[..., 20:-20, 0].max() > 0.01


def test_every_neutral_part_learns(narrow):
    network = make_task(choose("paper-mini", start=narrow[1], model=NARROW)).network
    before = {name: weight.clone() for name, weight in network.odafp.named_parameters()}
    optimiser, inputs = torch.optim.Adam(network.parameters(), 1e-3), random_inputs(2, 32, 64)
    for _ in range(3):
        optimiser.zero_grad()
        network(inputs).frames.square().mean().backward()
        optimiser.step()
    assert [name for name, weight in network.odafp.named_parameters() if weight.equal(before[name])] == []


def test_such_a_network_fills_a_clip(narrow):
    frames, holes = np.random.default_rng(0).integers(0, 255, (3, 36, 72, 3), np.uint8), np.zeros((3, 36, 72), bool)
    holes[:, 10:20, 30:40] = True
    after = dl.inpaint(frames, holes, checkpoint=narrow[1], grow=0, projection="mono").after
    assert (after == frames)[~holes].all() and (after != frames)[holes].mean() > 0.9


def test_weights_go_only_into_the_form_that_they_were_trained_in(narrow):
    with pytest.raises(dl.InputError, match=r"model\.official=true"):
        make_task(choose("paper-mini", start=narrow[1]))
    with pytest.raises(dl.InputError, match="preset paper"):
        choose("daovi", start="ProPainter.pth")


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lambda _: {"fnet.conv1.weight": torch.ones(3)}, "not ProPainter's generator"),
        (lambda _: {"encoder.layers.0.weight": torch.ones(64, 3, 3, 3)}, "no weights for encoder.layers.0.weight"),
        (lambda _: torch.ones(3), "not ProPainter's generator"),
        (lambda folder: RunsCode(folder / "ran"), "more than weights"),
    ],
)
def test_another_file_is_refused_in_one_line(tmp_path, contents, cause):
    torch.save(contents(tmp_path), tmp_path / "other.pth")
    with pytest.raises(dl.InputError, match=cause):
        nets.load_inpainter(tmp_path / "other.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:500], lambda _: b"<html>Not Found</html>"])
def test_a_failed_download_is_refused(tmp_path, damage):
    torch.save({"weight": torch.ones(999)}, path := tmp_path / "ProPainter.pth")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(dl.InputError, match="cut short"):
        nets.load_inpainter(path)
