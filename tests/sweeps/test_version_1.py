"""A test set, a sweep file and a finished sweep, as release 0.2.0 wrote them, keep their meaning.

`released/study` holds them. `scores.csv` is that release's evaluation of the test set. From the sweep's folder only the
cache, the executed notebooks with their logs and versions, and the picture were removed.
"""

import csv
import shutil

import pytest
from helpers import ROOT

import daovi_lab as dl
from daovi_lab import sweeps
from daovi_lab.experiments import METRICS, Experiment, runs
from daovi_lab.sweeps import reports
from daovi_lab.sweeps.plan import plan, with_trained_runs

STUDY = ROOT / "tests" / "released" / "study"


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def test_an_exported_test_set_gives_the_same_scores():
    methods = {name: {"method": name} for name in ("telea", "gfcip", "propagate")} | {"daovi": {"method": "blend"}}
    methods = {name: each | {"quality": "full"} for name, each in methods.items()}  # that release's default
    found = dl.evaluate(methods, data=STUDY / "test-set")
    for row in rows_of((STUDY / "scores.csv").read_text()):
        figures = found.scores[row["method"]][row["clip"]].figures
        if row["method"] in ("telea", "gfcip"):
            assert figures == pytest.approx({name: float(row[name]) for name in METRICS}, rel=1e-3)
        else:  # the removal tool's methods go on being developed
            assert figures["hole_psnr"] == pytest.approx(float(row["hole_psnr"]), abs=0.1)


def test_a_finished_sweep_opens_with_the_same_differences_and_says_what_daovi_was():
    results = sweeps.Results.load(STUDY / "sweep")
    assert rows_of(reports.differences_csv(results)) == rows_of((STUDY / "sweep" / "differences.csv").read_text())
    assert results.arms["daovi"][0].parameters["method"] == "blend"
    assert "'daovi' ran the method blend" in str(results)


def test_a_sweep_file_runs_the_same_methods_and_takes_its_old_networks(tmp_path):
    planned = with_trained_runs(plan(STUDY / "sweep.yaml", tmp_path / "out", {}), STUDY / "sweep" / "runs")
    assert "daovi is today's blend" in planned.notes[0]
    before = sweeps.Results.load(STUDY / "sweep")
    for run in planned.runs:
        experiment = Experiment.of(run.parameters)
        found = runs.score(experiment, runs.train(experiment) if experiment.trains else None)["test-set"]
        ours = {clip: figures["hole_psnr"] for clip, figures in found.figures(runs.METHOD).items()}
        released = before.values(run.arm, "hole_psnr")[0]
        if run.arm == "daovi":  # the default method goes on being developed, but must not get worse
            assert experiment.method == "blend" and sum(ours.values()) > sum(released.values()) - 0.04
        else:
            assert ours == pytest.approx(released, abs=0.02), run.arm


def test_the_old_folder_is_taken_up_and_its_runs_are_due_again(tmp_path):
    shutil.copytree(STUDY / "sweep", tmp_path / "sweep")
    assert sweeps.rehearse(STUDY / "sweep.yaml", tmp_path / "sweep").count("the package changed") == 3


@pytest.mark.parametrize(
    ("text", "changes", "method", "steps"),
    [
        ("method: daovi", {}, "blend", None),
        ("version: 1\ngrid: {method: [daovi]}", {}, "blend", None),
        ("method: telea", {"method": "daovi"}, "daovi", None),  # typed today
        ("version: 2\nmethod: daovi", {}, "daovi", None),
        ("lr: 1e-3", {}, "", 500),
        ("minutes: 3", {}, "", None),
        ("version: 2", {}, "", 5000),
    ],
)
def test_only_a_file_of_version_2_has_todays_names_and_presets(tmp_path, monkeypatch, text, changes, method, steps):
    monkeypatch.setattr(runs, "check", lambda _: None)
    (tmp_path / "sweep.yaml").write_text(text)
    resolved = plan(tmp_path / "sweep.yaml", tmp_path / "out", changes).runs[0].resolved
    assert (resolved["method"], resolved.get("steps")) == (method, steps)
