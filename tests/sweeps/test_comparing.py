"""Intervals over clips and seeds, and the reports that carry them."""

import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from daovi_lab import InputError
from daovi_lab.experiments import Interval
from daovi_lab.sweeps import Results, reports

HARD = np.array([20.0, 35.0, 27.0, 31.0])


def results_of(arms, apart=()):
    """From a table (seeds, clips) an arm, in which a row of NaN is a failed run."""
    runs = [
        {"arm": arm, "seed": seed, "parameters": {}, "seconds": 1, "error": ""}
        | {"status": "failed" if np.isnan(row).all() else "done"}
        | {"figures": {} if np.isnan(row).all() else {"set": {f"c{n}": {"ws_psnr": v} for n, v in enumerate(row)}}}
        for arm, table in arms.items()
        for seed, row in enumerate(table)
    ]
    return Results(reference=next(iter(arms)), apart=list(apart), runs=runs)


@pytest.mark.parametrize("spread", [(1, 0, 0.1), (0, 1, 0.1), (0, 0, 1), (0.3, 1, 0.5), (1, 1, 1)])
def test_an_interval_holds_the_truth_nineteen_times_in_twenty(spread):
    random, (seeds, clips, noise) = np.random.default_rng(0), spread
    tables = (
        random.normal(0, seeds, (3, 1)) + random.normal(0, clips, 10) + random.normal(0, noise, (3, 10))
        for _ in range(1500)
    )
    assert 0.001 < np.mean([Interval.crossed(table).excludes_zero for table in tables]) < 0.062


def test_with_one_source_of_spread_it_is_students_interval():
    values = np.array([0.3, -0.1, 0.5, 0.25, 0.4])
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    for table in (values[None], values[:, None], np.tile(values, (3, 1)), np.tile(values[:, None], 7)):
        interval = Interval.crossed(table)
        assert (interval.mean - interval.margin, interval.mean + interval.margin) == pytest.approx((low, high))


@given(arrays(float, (3, 5), elements=st.floats(-9, 9)), st.floats(-50, 50), st.floats(0.1, 10))
def test_an_interval_follows_its_unit_and_covers_the_seeds_at_least(table, shift, scale):
    plain, moved = Interval.crossed(table), Interval.crossed(shift - scale * table[::-1, ::-1])
    assert moved.mean == pytest.approx(shift - scale * plain.mean, abs=1e-6)
    assert moved.margin == pytest.approx(scale * plain.margin, abs=1e-4)
    assert plain.margin >= Interval.of(table.mean(1)).margin - 1e-9


def test_pairing_finds_a_small_effect_and_does_not_take_a_lucky_seed_for_one():
    base, wobble = HARD + np.array([[0.0], [1.0], [-1.0]]), np.random.default_rng(0).normal(0, 0.01, (3, 4))
    results = results_of({"full": base, "small": base + 0.12 + wobble, "luck": base + np.array([[0.9], [0.1], [-0.1]])})
    assert results.difference("small", "ws_psnr").verdict == "higher" and results.mean("small", "ws_psnr").margin > 5
    assert results.compared("luck", "ws_psnr") == "+0.30 ± 1.31, not distinguishable"
    assert results.difference("full", "ws_psnr", reference="small").verdict == "lower"


def test_one_clip_gives_no_verdict_whatever_the_seeds_and_an_arm_without_effect_is_called_so():
    base = HARD + np.array([[0.0], [1.0], [-1.0]])
    one_clip = results_of({"full": base[:, :1], "better": base[:, :1] + [[3.5], [3.6], [3.7]]})
    assert one_clip.compared("better", "ws_psnr") == "+3.60, one clip, so no interval"
    assert results_of({"full": base, "same": base}).compared("same", "ws_psnr") == "+0.00 ± 0.00, identical"


@pytest.mark.parametrize(("seeds", "words"), [(1, "+1, one seed, so no interval"), (3, "+1 ± 0")])
def test_a_figure_of_whole_runs_has_an_interval_over_the_seeds(seeds, words):
    results = results_of({"a": np.ones((seeds, 1)), "b": np.ones((seeds, 1))})
    for run in results.runs:
        run.figures = {"set": {"": {"VFID": run.seed + (run.arm == "b")}}}
    assert results.compared("b", "VFID") == words


def test_failed_runs_and_arms_apart_pair_with_what_there_is():
    base, failed = HARD + np.array([[0.0], [1.0], [2.0]]), np.full(4, math.nan)
    arms = {"full": base, "gap": [base[0] + 1, failed, base[2] + 1], "lost": [failed] * 3, "fixed": [HARD + 5]}
    results = results_of(arms, apart=["fixed"])
    assert results.paired("gap", "ws_psnr").tolist() == [[1] * 4] * 2
    assert results.paired("fixed", "ws_psnr")[:, 0].tolist() == [5, 4, 3]
    assert results.compared("lost", "ws_psnr") == "–"
    assert "4 of 10 runs are missing" in reports.markdown(results, False)
    with pytest.raises(InputError, match="did you mean 'ws_psnr'"):
        results.mean("full", "wspsnr", "set")


def test_names_stay_text_in_every_report(tmp_path):
    name, base = r"=1|<b>$\input{x}$_&", np.tile(HARD, (2, 1))
    reports.write(results := results_of({"full": base, name: base + np.array([[1.0], [-2.0]])}), tmp_path)
    assert r"| =1\|\<b\>\$\\input{x}\$\_\& | -0.50 ± 19.06, not distinguishable |" in (
        tmp_path / "report.md"
    ).read_text("utf-8")
    tex = (tmp_path / "report.tex").read_text("ascii")
    assert r"\textbackslash{}input\{x\}\$\_\& & $-$0.50 $\pm$ 19.06$^\dagger$ \\" in tex
    (row,) = csv.DictReader((tmp_path / "differences.csv").read_text().splitlines())
    assert (row["arm"], row["difference"], row["verdict"]) == (f"'{name}", "-0.5", "not distinguishable")
    assert "<b>" not in results._repr_html_() and (tmp_path / "differences.png").stat().st_size
    assert Results.load(tmp_path).runs == results.runs


def test_a_folder_of_a_later_release_is_refused(tmp_path):
    (tmp_path / "sweep.json").write_text('{"version": 3}')
    with pytest.raises(InputError, match="newer"):
        Results.load(tmp_path)
