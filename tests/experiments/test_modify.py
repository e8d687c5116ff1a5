"""A user's own change to a network either takes effect, or is refused."""

import textwrap

import pytest

from daovi_lab import InputError, nets
from daovi_lab.experiments import Experiment, plugins, runs

TINY = {"data.examples": 2, "data.validation_examples": 1, "data.frames": 8, "data.width": 64}
PARTS = """
import torch
from torch import nn

class Beside(nn.Module):
    def __init__(self, inner, use):
        super().__init__()
        self.inner, self.use, self.extra = inner, use, nn.Linear(1, 1)

    def forward(self, *arguments):
        return self.use(self.inner(*arguments), self.extra)

def change(network):
"""


@pytest.fixture
def modified(tmp_path):
    def make(body, **more):
        (tmp_path / "mine.py").write_text(PARTS + textwrap.indent(body, "    "))
        given = {"steps": 2, "test_clips": 1, "settings": TINY, "cache": str(tmp_path / "cache")}
        return Experiment.checked(**{"modify": f"{tmp_path}/mine.py:change"} | given | more)

    return make


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("network.odapf = nn.Conv1d(1, 1, 1)", "adds odapf, but nothing .* did you mean 'odafp'"),
        ("network.odafp.activation = nn.GELU()", r"adds odafp\.activation, but"),
        ("network.odafp.gain = nn.Parameter(torch.ones(1))", r"adds odafp\.gain, but"),
        ("network.odafp = Beside(network.odafp, lambda x, extra: x)", r"adds odafp\.extra, but"),
        ("network.odafp = Beside(network.odafp, lambda x, f: (f(x[..., :1]), x)[1])", r"adds odafp\.extra\.weight"),
        ("network.odafp.strength = 2", "changes nothing"),
        ("network = None", "changes nothing"),
        ("network.odafp = nn.Linear(1, 1)", "the network fails: TypeError"),
        ("return nn.Identity()", "return nothing"),
    ],
)
def test_a_change_without_effect_is_refused(modified, body, message):
    with pytest.raises(InputError, match=message):
        runs.check(modified(body))


@pytest.mark.parametrize(
    "body",
    [
        "network.odafp = Beside(network.odafp, lambda x, extra: x * extra.weight + extra.bias)",  # never called
        "network.odafp = Beside(network.odafp, lambda x, f: x + 0 * f(x[..., :1]))",  # silent at first
        "network.odafp.requires_grad_(False)",
        "network.odafp.register_forward_hook(lambda module, given, found: 2 * found)",
        "network.odafp = None",
    ],
)
def test_a_change_with_an_effect_passes(modified, body):
    experiment = modified(body)
    assert plugins.check_modification(experiment.modify, experiment.training.model, 64) is None


def test_a_module_of_ones_own_is_trained_scored_and_never_dropped(modified):
    experiment = modified("network.decoder.at_full.insert(0, nn.BatchNorm2d(network.design.decoder_width))")
    trained = runs.train(experiment)
    assert runs.score(experiment, trained)["generated"].mean(runs.METHOD, "psnr").mean > 10
    network = nets.load_inpainter(trained.checkpoint, plugins.load(experiment.modify))
    assert network.decoder.at_full[0].num_batches_tracked == 2
    with pytest.raises(InputError, match=r"modified by mine\.py:change"):
        nets.load_inpainter(trained.checkpoint)
    runs.check(Experiment.checked(checkpoint=str(trained.checkpoint), modify=experiment.modify, settings=TINY))
    with pytest.raises(InputError, match="did you mean 'change'"):
        runs.check(Experiment.checked(modify=experiment.modify[:-1]))


def test_a_change_to_a_checkpoints_network_is_checked_too(modified):
    checkpoint = str(runs.train(modified("pass", modify="")).checkpoint)
    runs.check(modified("network.odafp = None", checkpoint=checkpoint))
    for body, message in (
        ("network.odapf = nn.Identity()", "adds odapf"),
        ("nn.init.zeros_(next(network.odafp.parameters()))", "changes nothing"),  # the stored weights replace these
    ):
        with pytest.raises(InputError, match=message):
            runs.check(modified(body, checkpoint=checkpoint))
