"""torchvision's real models and loaders, with random weights."""

import pytest
import safetensors.torch
import torch
from helpers import pan

import daovi_lab as dl
from daovi_lab import motion
from daovi_lab.motion.estimators import TorchvisionRaft, load_raft


def test_flow_comes_back_at_the_pictures_own_scale():
    class Shifts(torch.nn.Module):
        def forward(self, first, second, num_flow_updates):
            assert (
                min(first.shape[2:]) >= 128 and not first.shape[2] % 8 and not first.shape[3] % 8 and first.min() == -1
            )
            return [first.new_tensor([first.shape[3] / 10, first.shape[2] / -5]).view(2, 1, 1) + 0 * first[:, :2]]

    flow = TorchvisionRaft(Shifts())(torch.zeros(2, 3, 50, 130), torch.zeros(2, 3, 50, 130))
    assert flow.shape == (2, 2, 50, 130) and torch.allclose(flow.movedim(1, -1), torch.tensor([13.0, -10.0]))


def test_calls_share_rafts_weights_but_not_its_correlation_pyramid():
    calls = []

    class Recorder(torch.nn.Module):
        def forward(self, first, second, num_flow_updates):
            calls.append((self.update_block.weight, self.corr_block))
            return [first[:, :2]]

    network = Recorder()
    network.update_block, network.corr_block = torch.nn.Linear(1, 1), torch.nn.Identity()
    estimator = TorchvisionRaft(network)
    for _ in range(2):
        estimator(torch.zeros(1, 3, 8, 8), torch.zeros(1, 3, 8, 8))
    assert all(weight is network.update_block.weight for weight, _ in calls)
    assert calls[0][1] is not calls[1][1]


@pytest.fixture
def models():
    return pytest.importorskip("torchvision.models.optical_flow")


@pytest.mark.parametrize(("builder", "name"), [("raft_small", "raft.pth"), ("raft_large", "raft.safetensors")])
def test_weights_from_a_file_give_torchvisions_flow(tmp_path, models, builder, name):
    model = getattr(models, builder)().eval()
    (torch.save if name.endswith("pth") else safetensors.torch.save_file)(model.state_dict(), tmp_path / name)
    first, second = torch.rand(2, 1, 3, 128, 136)
    expected = model(2 * first - 1, 2 * second - 1)[-1]
    assert torch.allclose(motion.find_estimator(tmp_path / name)(first, second), expected, atol=1e-3)


def test_a_name_reads_torchvisions_cache_and_runs_a_whole_job(tmp_path, models, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (folder := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(models.raft_small().state_dict(), folder / models.Raft_Small_Weights.DEFAULT.url.split("/")[-1])
    load_raft.cache_clear()
    frames = pan(2, 64)
    result = dl.inpaint(frames, nadir=30, flow="raft-small")
    assert result.after.shape == frames.shape and (result.after != frames).any()


def test_other_files_are_refused(tmp_path, models):
    (tmp_path / "text.pth").write_text("hello")
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    for name, cause in (("text.pth", "damaged"), ("other.pth", "neither")):
        with pytest.raises(dl.InputError, match=cause):
            motion.find_estimator(tmp_path / name)
