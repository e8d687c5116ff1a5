"""What a sweep file means, and all that is refused before anything starts."""

import os

import numpy as np
import pytest
from PIL import Image
from sweeping import write_notebook, write_sweep

from daovi_lab import InputError, sweeps
from daovi_lab._support.paths import NOTEBOOKS, SWEEPS
from daovi_lab.experiments import Experiment, StereoExperiment
from daovi_lab.experiments.cases import find_cases
from daovi_lab.experiments.methods import stamped
from daovi_lab.sweeps.notebook import Notebook
from daovi_lab.sweeps.plan import plan


@pytest.fixture
def planned(tmp_path):
    def make(text, **changes):
        (tmp_path / "sweep.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return plan(tmp_path / "sweep.yaml", tmp_path / "out", changes)

    return make


def write_clips(folder, count):
    for clip in range(count):
        (folder / f"clip{clip:02}").mkdir(parents=True)
        for frame in range(8):
            Image.fromarray(np.full((32, 64, 3), clip, np.uint8)).save(folder / f"clip{clip:02}" / f"{frame}.png")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_means_what_its_author_meant(planned, encoding):
    text = "lr: 1e-4\r\nsteps: 8e1\r\nseeds: [3]\r\narms:\r\n  none:\r\n  no: {depth: off}\r\n"
    whole, flat = planned(text.encode(encoding)).runs
    assert (whole.arm, flat.arm, flat.seed) == ("none", "no", 3)
    assert flat.parameters["lr"] == 1e-4 and flat.parameters["steps"] == 80 and flat.parameters["depth"] is False
    assert whole.resolved["depth"] is True and whole.resolved["optimiser"] == "muon"


def test_every_spelling_of_a_setting_is_the_same_run(planned):
    arms = ["lr: 1e-4, depth: off", "learning_rate: 0.0001, model.depth: no", "lr: .0001, model: {depth: false}"]
    runs = planned("seeds: 1\ndepth: on\narms:\n" + "".join(f"  {n}: {{{own}}}\n" for n, own in enumerate(arms))).runs
    assert runs[0].identity == runs[1].identity == runs[2].identity != planned("seeds: 1").runs[0].identity


def test_a_grid_crosses_the_arms_and_leaves_those_apart_alone(planned):
    text = "seeds: 2\narms: {A: {}, a: {gfcip: off}}\ngrid: {lr: [1e-3, 1e-4]}\napart: {../..: {method: telea}}"
    runs = planned(text).runs
    assert [run.arm for run in runs[:5]] == ["A, lr=1e-3", "A, lr=1e-4", "a, lr=1e-3", "a, lr=1e-4", "../.."]
    assert [run.seed for run in runs] == [0] * 5 + [1] * 4
    assert len({str(run.folder).lower() for run in runs}) == 9
    assert {run.folder.resolve().parents[1].name for run in runs} == {"runs"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seesd: 3", "did you mean 'seeds'"),
        ("Arms: {a: {}}", "did you mean 'arms'"),
        ("arms: {a: {}, b: {detph: off}}", "did you mean 'depth'"),
        ("learning_rte: 1e-4", "did you mean 'learning_rate'"),
        ("examples: 4", "did you mean 'data.examples'"),
        ("arms: {a: {}, b: {depth: maybe}}", "in the arm 'b', depth should be a valid boolean"),
        ("arms: {a: {loss.hole: -1}}", "loss.hole should be greater"),
        ("arms:\n  flat:\n  depth: off", "the arm 'depth' should hold parameters"),
        ("arms: [a, b]", "a line an arm"),
        ("arms: {a: {}}\nreference: A", "is no arm"),
        ("arms: {a: {}}\napart: {a: {method: telea}}", "two arms are named"),
        ("arms: {a: {lr: 1}}\ngrid: {learning_rate: [2]}", "by the grid and by the arm"),
        ("grid: {lr: 1e-4}", "a line a parameter"),
        ("lr: 1e-4\nlearning_rate: 1e-3", "set twice"),
        ("settings: data.width=64", "settings is a group of settings"),
        ("arms: {a: {with_preset: {ablaton: {lr: 1}}}}", "did you mean 'ablation'"),
        ("arms: {a: {grid: {lr: 1}}}", "a line a parameter"),
        ("seed: 1", "list them as seeds"),
        ("seeds: [1, 1]", "listed twice"),
        ("seeds: 0", "a count"),
        ("seeds: 2000\ngrid: {lr: [1, 2]}", "the limit is 2000"),
        ("steps:", "no value"),
        ("version: 3\nnovelty: 1", "newer daovi-lab"),
        ("method: propogate", "did you mean 'propagate'"),
        ("arms: {a: {method: daovi, odafp: off}}", "odafp has no effect beside method"),
        ("network: sttn\ngfcip: on", "sttn has no setting gfcip"),
        ("arms: {a: {method: telea, epsilon: 2}}", "epsilon has no effect beside method"),
        ("odafp: off\narms: {a: {method: telea}, b: {method: gfcip}}", "no arm uses odafp"),
        ("arms: {a: {model.spheres: 8}}", "daovi has no setting model.spheres"),
        ("arms: {a: {consistency: euclidean}}", "daovi has no setting consistency"),
        ("notebook: stereo_experiment.ipynb\nloss.hole: 5", "no arm uses loss.hole"),
        ("trained_run: somewhere", "--trained"),
        ("notebook: stereo_experiment.ipynb\npreset: tiny", "matches no pictures"),
        ("notebook: stereo_experiment.ipynb\nmodel: {chanels: 8}", "did you mean 'model.channels'"),
        ("notebook: stereo_experiment.ipynb\narms: {a: {method: sweep, steps: 9}}", "steps has no effect"),
        ("notebook: stereo_experiment.ipynb\nmethod: swep", "did you mean 'sweep'"),
        ("notebook: stereo_experiment.ipynb\ntest_data: nowhere", "nowhere does not exist"),
        ("network: flow-completion", "fills no frames"),
        ("data: nowhere", "nowhere does not exist"),
        ("test_data: [generated, nowhere]", "nowhere does not exist"),
        ("checkpoint: nowhere", "nowhere does not exist"),
        ("method: mine.py:fill", "mine.py does not exist"),
        ("notebook: sweep.yaml", "is not a notebook"),
        ("dino: on\ntest_clips: 1", "at least two clips"),
        ("watch: nowhere", "does not exist"),
    ],
)
def test_a_fault_is_named_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "sweep.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        sweeps.sweep(tmp_path / "sweep.yaml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_change_that_every_arm_overrules_is_refused(planned):
    with pytest.raises(InputError, match="every arm sets lr"):
        planned("grid: {lr: [1, 2]}", lr=3)


def test_paths_are_from_the_file_but_changes_from_here(planned, tmp_path, monkeypatch):
    write_clips(tmp_path / "2024", 2)
    write_clips(tmp_path / "here" / "2024", 2)
    monkeypatch.chdir(tmp_path / "here")
    assert planned("data: 2024").runs[0].parameters["data"] == str(tmp_path / "2024")
    assert planned("data: 2024", data="2024").runs[0].parameters["data"] == str(tmp_path / "here" / "2024")


def test_a_clip_that_is_trained_on_is_never_scored(tmp_path):
    write_clips(tmp_path / "clips", 12)
    for more in ({}, {"test_data": str(tmp_path / "clips")}, {"method": "telea"}):
        (test,) = Experiment.checked(data=str(tmp_path / "clips"), **more).tests.values()
        assert [case.name for case in find_cases(test)[0]] == ["clip00", "clip10"]
    (test,) = Experiment.checked(data=str(tmp_path / "clips" / "clip03")).tests.values()
    with pytest.raises(InputError, match="every clip"):
        find_cases(test)


def test_a_run_changes_with_its_clips_and_its_code_but_not_with_its_place(planned, tmp_path):
    write_clips(tmp_path / "clips", 2)
    (tmp_path / "mine.py").write_text("import helper_of_mine\ndef fill(frames, holes):\n    return frames\n")
    (tmp_path / "helper_of_mine.py").write_text("a = 1")
    text = "seeds: 1\ntest_data: clips\nmethod: mine.py:fill\n"
    seen = [planned(text).runs[0].identity]
    assert planned(f"{text}timeout: 5\ncache: elsewhere\ndevice: cpu").runs[0].identity == seen[0]
    for change in (
        lambda: os.utime(tmp_path / "clips" / "clip01" / "3.png", (1, 1)),
        lambda: (tmp_path / "helper_of_mine.py").write_text("a = 2"),
    ):
        change()
        seen.append(planned(text).runs[0].identity)
        assert seen[-1] not in seen[:-1]


def test_a_notebook_of_ones_own_gets_values_of_its_own_types(tmp_path):
    text = "seeds: 1\nlr: 1e-4\ndepth: Off\nlabel: 010\nextra: {rate: 1e-3, on: no, name: '7', sizes: [1, 2]}"
    given = plan(write_sweep(tmp_path, text), tmp_path / "out", {}).runs[0].parameters
    assert (given["lr"], given["depth"], given["label"]) == (1e-4, False, "010")
    assert given["extra"] == {"rate": 1e-3, "on": False, "name": "7", "sizes": [1, 2]}
    for text, message in (("lable: x", "did you mean 'label'"), ("lr: fast", "lr should be of type float")):
        with pytest.raises(InputError, match=message):
            plan(write_sweep(tmp_path, text), tmp_path / "out", {})


def test_a_notebook_with_no_seed_runs_once(tmp_path):
    write_notebook(tmp_path / "toy.ipynb", "%matplotlib inline\nlr = 0.1")
    assert len(plan(write_sweep(tmp_path, "lr: 2"), tmp_path / "out", {}).runs) == 1
    with pytest.raises(InputError, match="no parameter seed"):
        plan(write_sweep(tmp_path, "seeds: 3"), tmp_path / "out", {})


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="no sweep"):
        sweeps.sweep(write_sweep(tmp_path, ""), tmp_path)


def test_the_notebooks_have_their_experiments_parameters_and_defaults():
    assert Notebook(NOTEBOOKS / "experiment.ipynb", NOTEBOOKS).defaults == Experiment().model_dump()
    stereo = Notebook(NOTEBOOKS / "stereo_experiment.ipynb", NOTEBOOKS)
    assert stereo.defaults == StereoExperiment().model_dump(exclude={"modify"})


def test_shared_settings_go_to_the_arms_that_have_them_and_an_arms_own_rate_holds(planned):
    text = """
seeds: 1
lr: 1e-3
geodesic: off
epsilon: 2
arms: {DAOVI: {}, STTN: {network: sttn, lr: 3e-3}}
apart: {Telea: {method: telea}, GFCIP: {method: gfcip}, propagate: {method: propagate}}
"""
    daovi, sttn, telea, gfcip, propagate = (Experiment.of(run.parameters) for run in planned(text).runs)
    assert (daovi.training.learning_rate, sttn.training.learning_rate) == (1e-3, 3e-3)
    assert (daovi.training.model.geodesic, daovi.training.model.epsilon) == (False, 2)
    fills = [each.fill_settings() for each in (telea, gfcip, propagate)]
    assert [(own.fill, own.consistency) for own in fills] == [
        ("smooth", "geodesic"),
        ("smooth", "euclidean"),
        ("smooth", "geodesic"),
    ]


def test_an_arms_tuned_rate_stays_with_its_preset_and_its_own_grid_with_the_arm(tmp_path):
    arms = "a: {}, b: {with_preset: {ablation: {lr: 2e-3}}, grid: {batch: [1, 3]}}"
    (tmp_path / "sweep.yaml").write_text(f"version: 2\nseeds: 1\narms: {{{arms}}}")
    for changes, rates in (({}, [4e-3, 2e-3, 2e-3]), ({"preset": "paper"}, [1.5e-4] * 3)):
        runs = plan(tmp_path / "sweep.yaml", tmp_path / "out", changes, try_arms=False).runs
        assert [run.arm for run in runs] == ["a", "b, batch=1", "b, batch=3"]
        assert [run.resolved["lr"] for run in runs] == rates


def test_a_stereo_sweep_takes_every_spelling_and_adds_an_arms_model_to_the_shared_one(planned):
    arms = ["model: {grid_embedding: off}, examples: 9", "model.grid_embedding: no, settings: {data.examples: 9}"]
    text = "notebook: stereo_experiment.ipynb\nseeds: 1\nwidth: 0\nmodel: {channels: 8}\narms:\n"
    first, second = planned(text + "".join(f"  {n}: {{{own}}}\n" for n, own in enumerate(arms))).runs
    assert first.identity == second.identity
    settings = StereoExperiment.of(second.parameters).training
    assert (settings.model.channels, settings.model.grid_embedding) == (8, False)
    assert (settings.data.examples, settings.data.width, settings.steps) == (9, 640, 500)


@pytest.mark.parametrize("name", sorted({path.stem for path in SWEEPS.glob("*.yaml")} - {"smoke", "rigs", "pairs"}))
def test_one_setting_scales_a_shipped_sweep_to_the_papers_protocol(tmp_path, name, monkeypatch):
    assert "Nothing was written" in sweeps.rehearse(name, tmp_path / "out")
    monkeypatch.setattr("daovi_lab.experiments.runs.check", lambda _: None)  # it would build 40 M weights an arm
    for run in plan(SWEEPS / f"{name}.yaml", tmp_path / "out", {"preset": "paper"}).runs:
        experiment = Experiment.of(run.parameters)
        settings, test = experiment.training, experiment.tests["generated"]
        assert (settings.batch, settings.model.blocks) == (8, 8)
        if run.arm == "GFCIP, smooth fill":  # a network that must stay untrained, and return its input
            assert settings.model.residual and settings.steps * settings.learning_rate < 1e-9
        else:
            assert (settings.steps, settings.learning_rate) == (80_000, 1.5e-4)
        assert (test.width, test.frames) == (304, 100)
    assert not (tmp_path / "out").exists()


def test_a_flow_network_named_by_its_runs_folder_counts_as_changed_when_it_is(tmp_path):
    (tmp_path / "model.safetensors").write_text("one")
    before = stamped({"flow": str(tmp_path)})
    (tmp_path / "model.safetensors").write_text("another")
    assert stamped({"flow": str(tmp_path)}) != before
