"""A user's own part, loss, metric or network either takes effect, or is refused."""

import json
import re
import runpy
import shlex
import textwrap

import numpy as np
import pytest
import torch
from helpers import ROOT, pan, save_video
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import daovi_lab as dl
from daovi_lab import InputError, cli, media, nets, sweeps
from daovi_lab._support.source_code import needed_by
from daovi_lab.experiments import Experiment, runs
from daovi_lab.sweeps.plan import plan

PAGE = (ROOT / "docs" / "plug-ins.md").read_text(encoding="utf-8")
EXAMPLE, NETWORK = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
STUDY, COMMANDS = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("yaml", "sh"))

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
    assert runs.check(modified(body)) is None


def test_a_module_of_ones_own_is_trained_scored_and_never_dropped(modified):
    experiment = modified("network.decoder.at_full.insert(0, nn.BatchNorm2d(network.design.decoder_width))")
    trained = runs.train(experiment)
    assert runs.score(experiment, trained)["generated"].mean(runs.METHOD, "psnr").mean > 10
    network = nets.load_inpainter(trained.checkpoint, runpy.run_path(experiment.modify.rpartition(":")[0])["change"])
    assert network.decoder.at_full[0].num_batches_tracked == 2
    with pytest.raises(InputError, match=r"modified by mine\.py:change"):
        nets.load_inpainter(trained.checkpoint)
    runs.check(Experiment.checked(checkpoint=str(trained.checkpoint), modify=experiment.modify, settings=TINY))
    file = experiment.modify.rpartition(":")[0]
    runs.check(Experiment.checked(checkpoint=str(trained.checkpoint), settings=TINY | {"plugins": file}))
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


def test_the_worked_example_of_the_docs(tmp_path, command, monkeypatch):
    assert len((EXAMPLE + STUDY).splitlines()) < 60 and not re.search(r"[. ]_[a-z]", EXAMPLE)
    monkeypatch.setattr(cli.removal, "tune_for_video", lambda: None)
    (tmp_path / "mine.py").write_text(EXAMPLE)
    (tmp_path / "study.yaml").write_text(STUDY)
    save_video(pan(4), tmp_path / "tour.mp4")
    sweep, inpaint = (shlex.join(shlex.split(line, comments=True)[1:]) for line in COMMANDS.splitlines())
    small = TINY | {"steps": 2, "seeds": 1, "test_clips": 2, "keep_clips": "on", "tensorboard": "on"}
    sweep += "".join(f" --set {name}={value}" for name, value in small.items()) + " --workers 1"
    assert command(sweep) is None

    results = sweeps.Results.load("study")
    assert results.to_pandas("runs")["part.guidance.limit"].dropna().tolist() == [2, 8]
    assert results.to_pandas().groupby("arm")["worst_frame"].mean().gt(0).tolist() == [True] * 4
    log = sweeps.training_log("study").set_index(["arm", "step"])
    assert log["loss.charbonnier"].dropna().index.tolist() == [("Charbonnier", 1), ("Charbonnier", 2)]
    assert log["validation.hole_psnr"].xs(2, level="step").nunique() == 4  # each arm learned something else
    logged = EventAccumulator("study/runs/charbonnier/seed-0/tensorboard").Reload().Scalars("loss/charbonnier")
    assert [each.value for each in logged] == pytest.approx(log["loss.charbonnier"].dropna().tolist())
    page = (tmp_path / "study" / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ('alt="loss.charbonnier"', "Differences by latitude", 'alt="The truth"'))
    assert not re.search(r'src="(?!data:)', page)

    assert "--plugins" in command(inpaint.removesuffix("--plugins mine.py"))
    assert command(inpaint) is None and media.open_footage(tmp_path / "clean.mp4").count == 4
    run = shlex.split(inpaint)[-3]
    network = nets.load_inpainter(run, plugins="mine.py")
    assert [each.offsets.guidance.limit for each in (network.odafp.from_past, network.odafp.from_future)] == [8, 8]

    # A metric that is added later trains nothing and fills nothing again.
    (tmp_path / "mine.py").write_text(f"import math\n{EXAMPLE}\ndef red(filled, *_):\n    return filled[..., 0].mean()")
    later = plan(tmp_path / "study.yaml", tmp_path / "study", small | {"metric.red": "mine.py:red"}).runs[2]
    assert later.stored().error == "a metric changed"
    monkeypatch.setattr("daovi_lab.training.step.Step.update", None)
    monkeypatch.setattr("daovi_lab.experiments.methods.fill_clip", None)
    experiment = Experiment.of(later.parameters | {"output": ""})
    figures = runs.score(experiment, runs.train(experiment))["generated"].figures(runs.METHOD)["scene-000"]
    kept = np.stack(list(media.open_footage(later.folder / "filled" / "generated" / "scene-000").read()))
    assert figures["red"] == kept[..., 0].mean()
    assert figures["worst_frame"] == results.values(later.arm, "worst_frame")[0]["scene-000"]


def test_a_network_of_ones_own_resumes_to_the_same_weights_and_fills_a_clip(tmp_path):
    (code := tmp_path / "mine.py").write_text(EXAMPLE + NETWORK)
    own = {"network": f"{code}:Plain", "network.width": "4", "loss.mine": f"{code}:charbonnier(epsilon=0.1)"}
    settings = TINY | own | {"schedule": "constant", "cache": tmp_path / "cache", "tensorboard": True}
    whole, parts = (tmp_path / name for name in ("whole", "parts"))
    for folder, steps in ((whole, 2), (parts, 1), (parts, 2)):
        dl.train(folder, "ablation", steps=steps, **settings)
    Plain = runpy.run_path(str(code))["Plain"]
    first, second = nets.load_inpainter(whole, plugins=code), nets.load_inpainter(parts, plugins=Plain)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert [each.step for each in EventAccumulator(f"{parts}/tensorboard").Reload().Scalars("loss/mine")] == [1, 2]
    assert "class Plain(nets.Inpainter):" in json.loads((parts / "run.json").read_text())["code"]["network"]
    fills = [
        dl.inpaint(pan(3, 64), nadir=30, **how).after
        for how in ({"network": first}, {"checkpoint": parts, "plugins": code})
    ]
    assert np.array_equal(*fills)
    further = dl.train(tmp_path / "further", "ablation", steps=1, start=whole, validate_untrained=True, **settings)
    assert further.log[0]["validation"] == dl.train(whole, "ablation", steps=2, **settings).scores

    with pytest.raises(InputError, match=r"epsilon=0\.1.*not .*epsilon=0\.2"):
        dl.train(parts, "ablation", steps=3, **settings | {"loss.mine.epsilon": 0.2})
    code.write_text((EXAMPLE + NETWORK).replace("nn.ReLU", "nn.GELU"))
    with pytest.raises(InputError, match="the code of network has changed"):
        dl.train(parts, "ablation", steps=3, **settings)


def test_a_checkpoint_calls_only_what_the_named_file_defines(tmp_path):
    (tmp_path / "mine.py").write_text("from builtins import print as show")
    design = nets.ARCHITECTURES["paper-mini"].model_copy(update={"modified_by": "mine.py:show(end='called')"})
    nets.save_network(nets.build(design), design, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="do not define"):
        nets.load_inpainter(tmp_path, plugins=tmp_path / "mine.py")


FAULTY = """
class Flat(Secant):
    def forward(self, height):
        return super().forward(height).transpose(0, 1)

class Bare(Plain):
    def forward(self, inputs, local):
        return super().forward(inputs).frames

def fails(*_):
    raise KeyError("gamma")

def unreduced(result, truth, holes):
    return result

def constant(result, truth, holes):
    return truth.mean()

def root(result, truth, holes):
    return (0 * result).sqrt().mean()

def grey(frames, holes):
    return frames.mean(-1)
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("part.guidance: mine.py:Sekant", "has no function Sekant: did you mean 'Secant'"),
        ("part.guidance: Secant", "should name a function of yours"),
        ("part.guidence: mine.py:Secant", "no part guidence: did you mean 'guidance'"),
        ("guidance: mine.py:Secant", "the slots are part.NAME"),
        ("part.attention: mine.py:Secant", "give more of the path"),
        ("part.guidance: mine.py:Secant, part.guidance.limt: 2", "no argument limt: did you mean 'limit'"),
        ("part.guidance: 'mine.py:Secant(limit=open(1))'", "should be named constants"),
        ("part.guidance.limit: 2", "is not plugged in here"),
        ("part.guidance: mine.py:Flat", r"guidance should return \(27, 8, 1\), not \(8, 27, 1\)"),
        ("part.guidance: mine.py:Secant, part.guidance.limit: high", r"network fails in line \d+: TypeError"),
        ("part.guidance: mine.py:Secant, method: telea", "has no effect beside method"),
        ("network: mine.py:Bare", r"should return Painted"),
        ("network: mine.py:Secant", r"is called with \(design\)"),
        ("loss.mine: mine.py:fails", r"mine.py:fails failed in line \d+: KeyError: 'gamma'"),
        ("loss.mine: mine.py:unreduced", r"shape \(\) or \(B,\), not \(2, 5, 3, 32, 64\)"),
        ("loss.mine: mine.py:constant", "has no gradient"),
        ("loss.mine: mine.py:root", "not finite"),
        ("loss.hole: mine.py:charbonnier", "one of our own terms"),
        ("metric.mine: mine.py:unreduced", "should return one number, not ndarray"),
        ("metric.psnr: mine.py:worst_frame", "one of our own columns"),
        ("method: mine.py:grey", "mine.py:grey should return uint8"),
        ("outputs: .", "evaluate --export"),
    ],
)
def test_a_faulty_plugin_is_named_in_one_line_before_any_training(tmp_path, line, message):
    (tmp_path / "mine.py").write_text(EXAMPLE + NETWORK + FAULTY)
    (tmp_path / "sweep.yaml").write_text(f"version: 2\ndata.width: 64\ndata.frames: 8\narms: {{a: {{{line}}}}}")
    with pytest.raises(InputError, match=message) as refused:
        sweeps.sweep(tmp_path / "sweep.yaml", tmp_path / "out")
    assert "\n" not in str(refused.value) and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("import os\nN = 1\ndef other(): return os.sep * N\ndef f(): pass", False),
        ("def f(): pass  # 1", False),
        ("N = 1\ndef g(): return N\ndef f(): return g()", True),
        ("T = {}\nT['a'] = 1\ndef f(): return T", True),
        ("T = []\n@T.append\ndef g(): return 1\ndef f(): return T[0]()", True),
        ("def g(): return 1\ndef f(name): return globals()[name]()", True),
    ],
)
def test_an_edit_counts_only_if_the_plugin_can_reach_it(tmp_path, source, counts):
    before, after = (needed_by("f", text.encode(), tmp_path) for text in (source, source.replace("1", "2")))
    assert (before != after) == counts
