"""Every exercise, as the notebooks hold it: unsolved, solved, and solved wrongly."""

import ast
import re

import pytest

from daovi_lab import InputError, course
from daovi_lab.course import copies
from daovi_lab.course.exercises import JUDGES

# A slip that a student might well make: what in the solution it replaces, and by what.
SLIPS = {
    "parallax": [("2 * math.atan(baseline / 2 / distance)", "baseline / distance"), ("2 * math", "math")],
    "equidistant_pixel": [("torch.atan2(out, z)", "torch.atan(out / z)"), ("torch.atan2(out, z)", "(out / z)")],
    "parabola_shift": [("(before - after)", "(after - before)"), ("(2 * (", "((")],
    "soft_argmin": [("(-costs)", "costs"), ("softmax(0)", "softmax(-1)")],
    "blend_opposites": [
        ("share * front + (1 - share) * back", "share * back + (1 - share) * front"),
        (".sigmoid()", ""),
    ],
    "seed_margin": [("mean(1)", "mean(0)"), (" ** 0.5", "")],
    "seeds_needed": [(".ceil()", ".floor()"), (" ** 2", "")],
    "cap_for": [("reach / height", "height / reach"), ("atan", "asin")],
    "flicker_ratio": [(".astype(float)", ""), ("change[:, ~hole]", "change")],
    "remove_tripod": [("25", "10"), ("25", "60")],
    "changed_pixels": [(".any(", ".all("), ("(result.before != result.after).any(-1)", "result.holes")],
    "to_lonlat": [("torch.atan2(x, z)", "torch.atan(x / z)"), ("asin(-y)", "asin(y)")],
    "turn_right": [("-round", "round"), ("/ 360", "/ 180")],
    "pad_one": [
        (".roll(half, -1)", ""),
        ("tall[..., -1:], tall, tall[..., :1]", "tall[..., :1], tall, tall[..., -1:]"),
    ],
    "cap_share": [("(1 - math.cos(math.radians(degrees))) / 2", "degrees / 180"), ("math.radians", "")],
    "sphere_mean": [
        ("(image * weights).sum((1, 2)) / weights.sum()", "image.mean((1, 2))"),
        (".expand(image.shape[1:])", ""),
    ],
    "hole_ws_psnr": [(" * hole", ""), ("sphere.area_weights(len(hole)) * ", "")],
    "short_way": [
        ("(end - start + width / 2) % width - width / 2", "(end - start) % width"),
        ("end - start", "start - end"),
    ],
    "chain": [
        ("motion.warp(second, first)", "second"),
        ("first + motion.warp(second, first)", "second + motion.warp(first, second)"),
    ],
    "best_rotation": [("end.T @ start", "start.T @ end"), ("u @ vt", "torch.linalg.lstsq(start, end).solution.T")],
    "haversine": [
        ("2 * (lat", "(lat"),
        (
            "2 * (lat + a[..., 1].cos() * b[..., 1].cos() * lon).sqrt().asin()",
            "(1 - 2 * (lat + a[..., 1].cos() * b[..., 1].cos() * lon)).acos()",
        ),
    ],
    "columns_allowed": [("width * math.cos", "width / math.cos"), ("360", "180")],
    "sweep_forward": [("left[t - 1]", "holes[t - 1]"), ("there, back =", "back, there =")],
    "blur_after": [("shift % 1", "min(shift, 1)"), ("(steps * ", "steps * (")],
    "ring": [(", erase=True", ""), ("(0, -90)", "(0, 90)")],
    "long_way_round": [("(0, 15, 30)", "(0, 30)"), ("(0, 15, 30)", "(0, 15)")],
    "overlap": [("sphere.area_weights(len(first))", "1"), ("(first | second)", "second")],
    "mix_branches": [("softmax(0)", "softmax(1)"), ("softmax(0)", "sigmoid()")],
    "one_output": [(" * modulation", ""), ("(places,", "(places.flip(-1),")],
    "hole_l1": [("sphere.area_weights(holes.shape[1]) * ", ""), (".mean(1)", ".sum(1)")],
    "averaging_gap": [("10 * ", "20 * "), (".log10()", ".log()")],
    "paired_margin": [("(first - second).std()", "(first.var() + second.var()).sqrt()"), (" ** 0.5", "")],
    "mirror_flow": [(" * torch.tensor([-1, 1])[:, None, None]", ""), ("flow.flip(-1)", "flow")],
    "read_slope": [
        ("int(x // 1)", "int(x)"),
        ("[by_x, by_y]", "[by_y, by_x]"),
        ("(1 - r) * (b - a) + r * (d - c)", "b - a"),
    ],
    "masked_attention": [(".where(allowed, 0)", ""), ("-torch.inf", "0"), (" / q.shape[1] ** 0.5", "")],
    "merge_attention": [
        ("(first_log_total - second_log_total).sigmoid()", "(first_log_total / (first_log_total + second_log_total))"),
        (
            "(first_log_total - second_log_total).sigmoid()",
            "(first_log_total.exp() / (first_log_total.exp() + second_log_total.exp()))",
        ),
    ],
    "receptive_field": [("dilation * spacing", "dilation * spacing * stride"), ("dilation * ", "")],
    "join_passes": [("torch.minimum(rising, rising.flip(0))", "torch.ones(length)"), (" / total", "")],
    "pad_flow": [("[1, -1]", "[1, 1]"), ("[1, -1]", "[-1, -1]")],
    "flow_from_depth": [("known = ~hole", "known = hole | ~hole"), ("inverse_depth[..., None, None] * ", "")],
    "matched_width": [(" + mixing", ""), ("-(-(branches", "((branches")],
    "tangent_taps": [("steps - taps", "steps"), ("(steps[:, 0] + size[1] / 2) % size[1] - size[1] / 2", "steps[:, 0]")],
    "best_guess": [("levels[so_far >= 0.5][0]", "levels.median()"), ("chances[order]", "chances")],
    "accumulate_gradient": [(" * len(x) / len(inputs)", ""), ("len(x) / len(inputs)", "at_once / len(inputs)")],
    "heading": [(" * ((before - after) @ path).sum().sign()", ""), ("Vh[-1]", "Vh[0]")],
    "best_threshold": [("sphere.area_weights(len(error))", "1.0"), ("values[-1:] + 1", "values[-1:]")],
    "nearest_source": [("< best.abs()", "<= best.abs()"), ("holes[k,", "holes[t,")],
    "triangulate": [("torch.eye(3) - ", "torch.eye(3) + "), (".sum(0)", "[:2].sum(0)")],
    "path_costs": [("[wall, last[:-1]]", "[last[-1:], last[:-1]]"), (".minimum(last.min() + p2)", "")],
}


def exercises_of(lesson):
    """Each one's name, its lesson's imports, its stub, the cell after that, and its solution."""
    cells = copies.read_lesson(lesson).cells
    code = (line for cell in cells if cell.cell_type == "code" for line in ast.parse(cell.source).body)
    imports = "\n".join(ast.unparse(line) for line in code if isinstance(line, ast.Import | ast.ImportFrom))
    for index, cell in enumerate(cells):
        if "exercise" in cell.metadata.get("tags", []):
            hint, solution = cells[index + 1 : index + 3]
            assert hint.source.startswith("<details><summary><b>Hint")
            assert solution.source.startswith("<details>")
            assert solution.metadata.tags == ["solution"]
            answer = re.search(r"```python\n(.*?)```", solution.source, re.DOTALL)[1]
            yield re.match(r"def (\w+)", cell.source)[1], (imports, cell.source, answer)


EXERCISES = {name: parts for lesson in copies.lessons() for name, parts in exercises_of(lesson)}


def verdict(name, source):
    names = {}
    exec(f"{EXERCISES[name][0]}\n{source}", names)
    return course.check(names[name])


def test_every_lesson_has_two_to_four_and_every_check_is_used():
    assert {len(list(exercises_of(lesson))) for lesson in copies.lessons()} <= {2, 3, 4}
    assert EXERCISES.keys() == JUDGES.keys() == SLIPS.keys()


@pytest.mark.parametrize("name", EXERCISES)
def test_a_check_waits_for_the_stub_and_accepts_the_solution(name):
    _, stub, solution = EXERCISES[name]
    assert verdict(name, stub).heading == "○ Not yet"
    assert verdict(name, solution).holds, verdict(name, solution)


@pytest.mark.parametrize(("name", "old", "new"), [(name, *slip) for name, slips in SLIPS.items() for slip in slips])
def test_a_check_rejects_a_plausible_slip_for_its_values(name, old, new):
    solution = EXERCISES[name][2]
    assert old in solution
    found = verdict(name, solution.replace(old, new))
    assert found.heading == "✗ Not quite"
    assert "raised" not in found.text


@pytest.mark.parametrize(
    "body", ["raise KeyError('<b>')", "return 'yes'", "return float('nan')", "return [[1], [2, 3]]"]
)
@pytest.mark.parametrize("name", EXERCISES)
def test_no_answer_stops_the_notebook(name, body):
    found = verdict(name, f"def {name}(*arguments):\n    {body}")
    assert found.heading == "✗ Not quite"
    assert "<b>'" not in found._repr_html_()


def test_an_answer_that_writes_to_its_arguments_is_still_judged_fairly():
    solution = "def mirror_flow(flow):\n    flow[0] *= -1\n    return flow.flip(-1)"
    assert verdict("mirror_flow", solution).holds
    solution = EXERCISES["hole_l1"][2].replace("(result - truth).abs()", "result.sub_(truth).abs_()")
    assert verdict("hole_l1", solution).holds
    assert verdict("to_lonlat", EXERCISES["to_lonlat"][2].replace("asin(-y)", "asin(y.neg_())")).holds


def test_a_renamed_answer_is_told_so():
    with pytest.raises(InputError, match="keep the function's name"):
        course.check(len)
