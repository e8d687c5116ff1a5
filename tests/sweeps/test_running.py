"""Sweeps at work: failures, kills, repeats, Dask, and the real experiment."""

import csv
import json
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch
from sweeping import is_gone, read_json, started, wait_for, write_sweep

import daovi_lab as dl
from daovi_lab import InputError, nets, sweeps
from daovi_lab._support import notebooks
from daovi_lab._support.parameters import recorded_in
from daovi_lab._support.paths import NOTEBOOKS
from daovi_lab.experiments import Experiment, runs
from daovi_lab.sweeps import run as running
from daovi_lab.sweeps import workers

COMMAND = [sys.executable, "-m", "daovi_lab", "sweep"]
TINY = {"data.examples": 2, "data.validation_examples": 1, "data.frames": 8, "data.width": 64}


def rows_of(folder):
    with (folder / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_failures_stop_nothing_and_a_repeat_does_only_what_is_missing_or_changed(tmp_path):
    arms = "seeds: 1\narms:\n  whole:\n  flat: {depth: off}\n  '=bad': {trouble: raise}\n  dead: {trouble: crash}\n"
    file, out = write_sweep(tmp_path, arms), tmp_path / "my {results}"
    ended = subprocess.run([*COMMAND, file, "-o", out, "--workers", "2"], capture_output=True, text=True)
    assert ended.returncode == 1 and "2 of 4 runs did not finish" in ended.stderr and "Traceback" not in ended.stderr
    whole, flat, bad, dead = rows_of(out)
    assert [row["status"] for row in (whole, flat, bad, dead)] == ["done", "done", "failed", "failed"]
    assert float(whole["score"]) - float(flat["score"]) == pytest.approx(1) and whole["depth"] == "True"
    assert bad["arm"] == "'=bad" and "ValueError: the loss is not finite" in bad["error"] and "died" in dead["error"]
    folder = out / "runs" / "flat" / "seed-0"
    assert recorded_in(read_json(folder / "toy.ipynb")) == read_json(folder / "metrics.json")["figures"] != {}
    assert read_json(folder / "settings.json")["parameters"]["depth"] is False
    assert read_json(folder / "versions.json")["torch"] == torch.__version__

    (folder / "my notes.txt").write_text("keep")
    write_sweep(tmp_path, "seeds: 1\nreference: flat\narms:\n  whole:\n  flat: {depth: off, lr: 2}\n  '=bad':\n")
    assert "flat, seed 0: to run (a parameter changed)" in sweeps.rehearse(file, out)
    results = sweeps.sweep(file, out)
    assert sorted(arm for arm, _ in started(tmp_path)[4:]) == ["bad", "flat"] and not results.unfinished
    assert (out / "replaced" / "flat" / "seed-0-1" / "my notes.txt").exists()
    assert sweeps.Results.load(out).compared("whole", "score") == "+1 ± 0, higher with this one seed"


def test_a_time_out_ends_the_kernel(tmp_path):
    results = sweeps.sweep(write_sweep(tmp_path, "seeds: 1\ntrouble: hang\ntimeout: 0.12"), tmp_path / "out")
    assert [run.status for run in results.runs] == ["timed out"]
    wait_for(lambda: all(is_gone(pid) for _, pid in started(tmp_path)))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_sweep_loses_only_the_run_in_progress(tmp_path, how):
    file, out = write_sweep(tmp_path, "seeds: 1\narms: {first: {}, slow: {trouble: hang}}"), tmp_path / "out"
    with subprocess.Popen([*COMMAND, file, "-o", out, "--workers", "1"], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(started(tmp_path)) == 2)
            with pytest.raises(InputError, match="another job"):
                sweeps.sweep(file, out)
        finally:
            process.send_signal(how)
        said = process.stderr.read()
    assert "Traceback" not in said and ("1 of 2 runs done" in said) == (how == signal.SIGINT)
    wait_for(lambda: is_gone(started(tmp_path)[1][1]))
    assert (tmp_path / "saved").exists()  # the notebook was interrupted, and had the time to save
    assert process.returncode and [row["status"] for row in rows_of(out)] == ["done", "pending"]
    (tmp_path / "go on").touch()
    assert not sweeps.sweep(file, out).unfinished
    assert [arm for arm, _ in started(tmp_path)] == ["first", "slow", "slow"]


def test_a_job_array_needs_no_driver_and_a_preempted_task_saves_and_goes_on(tmp_path, command):
    import psutil

    file, out = write_sweep(tmp_path, "seeds: 1\narms: {a: {}, slow: {trouble: hang}, c: {}}"), tmp_path / "out"
    assert "holds no sweep" in command(f"sweep {file} -o out --report")
    assert "numbers 1 to 3" in command(f"sweep {file} -o out --run 0")
    with subprocess.Popen([*COMMAND, file, "-o", out, "--run", "2"], stderr=subprocess.PIPE, text=True) as task:
        try:
            wait_for(lambda: started(tmp_path))
            assert "is done in" in sweeps.run_one(file, out, 1)  # beside the other, in the same folder
        finally:
            for process in [*psutil.Process(task.pid).children(recursive=True), task]:  # as Slurm does
                process.terminate()
        assert "Run 2 (slow, seed 0) is unfinished" in task.stderr.read()
    assert (tmp_path / "saved").exists()
    assert "numbers to run are 2-3." in sweeps.rehearse(file, out)
    assert "2 of 3 runs did not finish" in command(f"sweep {file} -o out --report")
    assert "same file and --set" in command(f"sweep {file} -o out --report --set lr=2")
    (tmp_path / "go on").touch()
    assert command(f"sweep {file} -o out --run 2") is command(f"sweep {file} -o out --run 1") is None
    assert [run.status for run in sweeps.gather(file, out).runs] == ["done", "done", "pending"]
    assert [arm for arm, _ in started(tmp_path)] == ["slow", "a", "slow"]


def test_a_sweep_keeps_to_the_cores_that_slurm_gave_it(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr("cv2.getNumberOfCPUs", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1e12))
    monkeypatch.setattr(workers, "gpus", list)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "6")
    assert workers.default_workers([]) == 6
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert workers.default_workers([]) == 3


def test_dask_finishes_the_run_of_a_worker_that_is_killed(tmp_path):
    import psutil

    file, out = write_sweep(tmp_path, "seeds: 1\narms: {slow: {trouble: hang}, quick: {}}"), tmp_path / "out"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", tmp_path / "scheduler.json"]
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start(sys.executable, "-m", "dask", "scheduler", "--port", "0", *local)
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", tmp_path / "dask"]
        workers = {start(sys.executable, "-m", "dask", "worker", *options, *local).pid for _ in range(2)}
        wait_for(lambda: local[-1].exists() and local[-1].read_text().rstrip().endswith("}"))
        sweep = start(*COMMAND, file, "-o", out, "--scheduler", read_json(local[-1])["address"])

        kernel = wait_for(lambda: next((pid for arm, pid in started(tmp_path) if arm == "slow"), None))
        (victim,) = (parent for parent in psutil.Process(kernel).parents() if parent.pid in workers)
        victim.kill()
        wait_for(lambda: is_gone(kernel))
        (tmp_path / "go on").touch()
        assert sweep.wait(180) == 0
    assert [row["status"] for row in rows_of(out)] == ["done"] * 2
    assert [arm for arm, _ in started(tmp_path)].count("slow") == 2


def test_runs_side_by_side_are_shown_different_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    with running._own_gpu(tmp_path) as first:
        with running._own_gpu(tmp_path) as second, running._own_gpu(tmp_path) as third:
            assert [each["CUDA_VISIBLE_DEVICES"] for each in (first, second, third)] == ["4", "6", "4"]
        with running._own_gpu(tmp_path) as again:
            assert again == second


def test_the_smoke_sweep_shares_its_data_and_plain_papermill_repeats_its_figures(tmp_path):
    results = sweeps.sweep("smoke", tmp_path / "out", {"steps": 2})
    assert len(results.runs) == 5 and not results.unfinished
    counts = {kind: len(list(tmp_path.glob(f"out/cache/data/{kind}-*"))) for kind in ("clip", "test", "pair")}
    assert counts == {
        "clip": 3,
        "test": 1,
        "pair": 2 * 3 * 2,  # a clip's seven pairs are two batches
    }  # the networks share their flow; `propagate` has the quick one
    first, second = (run.figures for run in results.arms["without ODAFP"])
    assert first != second
    assert nets.load_inpainter(tmp_path / "out" / "runs" / "without-odafp" / "seed-1").odafp is None

    given = {"seed": 1, "odafp": "off", "steps": 2, "test_clips": 3, "settings": TINY}
    alone = notebooks.execute(
        shutil.copy(NOTEBOOKS / "experiment.ipynb", tmp_path / "e.ipynb"), None, given, cwd=tmp_path
    )
    assert recorded_in(alone) == second


def test_runs_trained_elsewhere_are_checked_and_scored_and_never_trained_again(tmp_path):
    file, cluster, arms = tmp_path / "mine.yaml", tmp_path / "cluster", {"My arm": {"lr": 2e-3}}
    file.write_text(json.dumps(TINY | {"version": 2, "steps": 2, "test_clips": 2, "seeds": 2, "arms": arms}))
    settings = sweeps.export_training(file, cluster)
    assert [(name, own.seed, own.learning_rate) for name, own in settings.items()] == [
        ("my-arm/seed-0", 0, 2e-3),
        ("my-arm/seed-1", 1, 2e-3),
    ]
    first, second = (cluster / name for name in settings)
    dl.train(first, file=f"{first}.yaml")
    results = sweeps.sweep(file, tmp_path / "out", trained=cluster)
    assert [run.status for run in results.runs] == ["done", "pending"] and "is missing" in results.runs[1].error
    assert not (tmp_path / "out" / "cache" / "networks").exists()
    here = Experiment.checked(steps=2, test_clips=2, lr=2e-3, settings=TINY, cache=str(tmp_path / "out" / "cache"))
    figures = runs.score(here, runs.train(here))["generated"].figures(runs.METHOD)
    assert results.values("My arm", "hole_psnr")[0] == {clip: own["hole_psnr"] for clip, own in figures.items()}
    assert "seed 0: done" in sweeps.rehearse(file, tmp_path / "out")

    def refused(message, **changes):
        with pytest.raises(InputError, match=message):
            sweeps.rehearse(file, tmp_path / "out", changes, trained=cluster)

    shutil.copytree(first, second)
    refused("with seed 0, not 1")
    (first / "run.json").unlink()
    refused("with steps 2, not 3", steps=3)
    refused(r"with model\.odafp True, not False", odafp=False)
    (first / "log.jsonl").write_text("".join((first / "log.jsonl").read_text().splitlines(keepends=True)[:2]))
    refused("not finished")


def test_a_long_temporary_folder_stops_no_run(tmp_path, monkeypatch):
    (long := tmp_path / ("scratch-" * 15)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    assert not sweeps.sweep(write_sweep(tmp_path, "seeds: 1"), tmp_path / "out").unfinished
