import pytest
import torch
from helpers import pan, save_frames, save_video
from hypothesis import given
from hypothesis import strategies as st

import daovi_lab as dl
from daovi_lab import masks, scenes, sphere, training
from daovi_lab.training.clips import find_clips, split_folder


def test_the_paper_preset_has_the_papers_schedule():
    paper = training.choose("paper")
    assert (paper.batch, paper.learning_rate, paper.steps, paper.data.width) == (8, 1.5e-4, 80_000, 304)
    assert (paper.schedule, paper.model.residual, paper.model.epsilon) == ("constant", False, 0.4)


def test_changes_go_over_the_file_and_the_file_over_the_preset(tmp_path):
    text = (
        "preset: tiny\r\nlearning_rate: 1e-4\r\nmodel:\r\n  odafp: off\r\ndata.clips: 010\r\nbatch: 6\r\nminutes: 2\r\n"
    )
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
        chosen = training.choose(None, tmp_path / "run.yaml", **training.parse_changes(["batch=4", "betas=[0.5, 0.9]"]))
        assert (chosen.learning_rate, chosen.batch, chosen.betas, chosen.steps) == (1e-4, 4, (0.5, 0.9), None)
        assert (chosen.model.odafp, chosen.model.features, chosen.data.clips.name) == (False, 16, "010")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learning_rat: 1", "did you mean 'learning_rate'"),
        ("model:\n  odapf: false", "did you mean 'model.odafp'"),
        ("odafp: false", "did you mean 'model.odafp'"),
        ("preset: papr", "unknown preset"),
        ("steps: many", "steps should be a valid integer"),
        ("steps: 1\nsteps: 2", "steps is set twice"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("data:\n  clips:", "line 2 has no value"),
        ("model: [", "not valid YAML"),
        ("model: 3", "model should be"),
        ("", "should hold lines"),
        ("a: " + "[" * 5000, "not valid YAML"),
        ("steps: none", "give a budget"),
        ("model.heads: 5", "heads should divide"),
        ("model.flow_completion: true", "needs trained weights"),
        ("data.clips: missing", "does not exist"),
        ("data.flow: farneback", "flow should be"),
        ("device: cuda:99", "no device"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_setting_stops_with_its_cause_before_anything_is_written(tmp_path, text, cause):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(dl.InputError, match=cause):
        dl.train(tmp_path / "run", file=tmp_path / "run.yaml")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("preset", "name", "value"),
    [
        ("romnistereo", "model.odafp", False),
        ("romnistereo", "loss.hole", 5),
        ("romnistereo", "data.shapes", 2),
        ("paper", "model.spheres", 8),
        ("paper", "model.sttn_width", 8),
        ("sttn", "model.odafp", True),
        ("sttn", "model.token_width", 8),
        ("propainter", "model.epsilon", 1),
        ("omnimvs", "model.grid_embedding", False),
        ("raft", "model.spheres", 8),
        ("tiny", "model.residual", True),
        ("tiny", "data.without_gfcip", 0.5),
        ("flow-completion", "model.blocks", 1),
    ],
)
def test_a_setting_that_the_network_does_not_have_is_an_error(preset, name, value):
    with pytest.raises(dl.InputError, match=f"has no setting {name}"):
        training.choose(preset, **{name: value})


@pytest.mark.parametrize("preset", training.PRESETS)
def test_stored_settings_give_the_same_settings_again(preset):
    stored = training.choose(preset).model_dump(mode="json")
    assert training.choose(preset, **stored).model_dump(mode="json") == stored


def test_the_paper_preset_takes_odv360s_degraded_copy(tmp_path):
    lay_out(tmp_path, [f"{split}/{copy}/0" for split in ("training", "validation") for copy in ("HR", "LR", "LR_BIx4")])
    low = training.choose("paper").data.low_resolution
    assert split_folder(tmp_path, low_resolution=low) == ([tmp_path / "training/LR/0"], [tmp_path / "validation/LR/0"])


def lay_out(root, folders):
    for folder in folders:
        (root / folder).parent.mkdir(parents=True, exist_ok=True)
        save_frames(pan(2, 64), root / folder)


@pytest.mark.parametrize(
    ("train", "validation", "unused"),
    [
        (["train/000", "train/001"], ["val/000"], ["test/000", "__MACOSX/train/000"]),
        (["ODV360/training/HR/0"], ["ODV360/validation/HR/0"], ["ODV360/training/LR_BIx4/0", "ODV360/testing/LR/0"]),
        (["train_x4/LR/0"], ["val_x4/LR/0"], []),
        (["b", "c/d", "test_drive"], ["a"], []),
    ],
)
def test_clips_are_found_as_users_unpack_them(tmp_path, train, validation, unused):
    lay_out(tmp_path, train + validation + unused)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert split_folder(tmp_path) == ([tmp_path / name for name in train], [tmp_path / name for name in validation])


def test_a_folder_with_nothing_to_train_on_says_why(tmp_path):
    (data := tmp_path / "data").mkdir()
    for make, cause in (
        ([], "no videos or frame folders"),
        (["test/0"], "only clips for"),
        (["train/0"], "has 2 frames"),
    ):
        lay_out(data, make)
        with pytest.raises(dl.InputError, match=cause):
            dl.train(tmp_path / "run", "tiny", data={"clips": data})
    assert not (tmp_path / "run").exists()


def test_videos_and_frame_folders_train_together_and_a_changed_clip_is_read_again(tmp_path):
    (data := tmp_path / "data").mkdir()
    save_video(pan(13), data / "a.mp4")
    save_video(pan(4), data / "b.MOV")
    save_frames(pan(13, 64), data / "c", "{}.png")
    chosen = {"clips": data, "examples": 4, "validation_examples": 1, "frames": 6, "width": 64}
    assert dl.train(tmp_path / "run", "tiny", steps=2, data=chosen).scores["hole_psnr"] > 15

    def folder_clip():
        return find_clips(training.choose("tiny", data=chosen).data, 3)[0][-1]

    clip = folder_clip()
    (second,) = clip.read([1])
    assert torch.equal(second["frames"].movedim(1, -1), torch.from_numpy(pan(13, 64)[6:12]))
    save_frames(pan(13, 64, name="city"), data / "new", "{}.png")
    (data / "new" / "3.png").replace(data / "c" / "3.png")
    assert find_clips(training.choose("tiny", data=chosen).data, 3)[0][1].identity != clip.identity


@given(st.integers(0, 10**6))
def test_a_random_shape_keeps_its_area_and_speed_anywhere_on_the_sphere(seed):
    holes = masks.random_masks(12, (90, 180), seed, 1, radius=(20, 20), speed=(6, 6), still=0)
    areas = torch.tensor([masks.coverage(hole.numpy()) for hole in holes])
    assert 0.025 < areas.mean() < 0.04 and areas.std() < 0.04 * areas.mean()
    centres = ((holes * sphere.area_weights(90))[..., None] * sphere.pixel_directions((90, 180))).sum((1, 2))
    assert sphere.geodesic_distance(centres[1:], centres[:-1]).rad2deg().mean() == pytest.approx(6, abs=0.6)


def test_random_masks_are_seeded_and_can_stand_still():
    first, again, other = (masks.random_masks(4, (32, 64), seed, still=1) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other) and torch.equal(first[0], first[-1])


def test_varied_scenes_are_seeded_and_their_flow_is_exact():
    camera = sphere.Equirectangular((64, 128))
    for seed in (0, 5, 7):
        first, again, later = (scenes.render(scenes.varied_scene(seed), time, camera) for time in (0.5, 0.5, 0.6))
        assert torch.equal(first.seen.image, again.seen.image)
        warped = dl.motion.warp(later.seen.image, first.flow(0.6))
        assert (warped - first.seen.image).abs().mean() < 0.8 * (later.seen.image - first.seen.image).abs().mean()


def test_flaws_are_seeded_and_leave_the_scene_recognisable():
    frames = dl.media.to_tensor(pan(4))
    first, again, other = (scenes.add_flaws(frames, seed) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.corrcoef(torch.stack([first.flatten(), frames.flatten()]))[0, 1] > 0.9
