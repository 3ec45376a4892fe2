from pathlib import Path

import pytest
import torch
from torch import nn

from probdicom.training.checkpoint import Checkpoint
from probdicom.training.scope import seeded
from probdicom.training.trainer import train


class Noisy(nn.Module):
    """Each run chases a noisy target, and its score stops improving after the epoch in `peak`."""

    def __init__(self, peaks, width=3):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(len(peaks), width))
        self.register_buffer("peak", torch.tensor(peaks))
        self.register_buffer("epoch", torch.zeros(len(peaks)))

    def forward(self, batch):
        self.epoch += 0.5
        return (self.weight - batch - torch.randn_like(self.weight)).square().sum(1)

    def score(self):
        return (self.epoch - self.peak).abs()


def run(peaks, path=None, crash_at=None, width=3, device="cpu", every=1):
    objective, checkpoint, epochs = Noisy(peaks, width).to(device), path and Checkpoint(path, every=every), []
    optimizer = torch.optim.Adam(objective.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=16)

    def monitor(epoch):
        assert not objective.training
        assert not torch.is_grad_enabled()
        if epoch == crash_at:
            raise KeyboardInterrupt
        epochs.append(epoch)

    options = dict(runs=len(peaks), patience=2, scheduler=scheduler, monitor=monitor, checkpoint=checkpoint)
    with seeded(0, objective.weight.device):
        outcome = train(objective, [1.0, 2.0], objective.score, optimizer, max_epochs=8, **options)
    return (objective.state_dict(), tuple(outcome)), epochs


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("peaks", [[9.0], [5.0], [9.0, 1.0, 4.0], [1.0, 3.0]])
def test_resuming_changes_nothing(peaks, device, tmp_path):
    expected, epochs = run(peaks, device=device)
    with pytest.raises(KeyboardInterrupt):
        run(peaks, tmp_path / "run.pt", crash_at=5, device=device)
    for left in (epochs[4:], []):  # the second time, the run is already finished
        result, resumed = run(peaks, tmp_path / "run.pt", device=device)
        assert resumed == left
        torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_other_networks_are_refused(tmp_path):
    run([1.0], tmp_path / "run.pt")
    with pytest.raises(ValueError, match="networks of other shapes"):
        run([1.0], tmp_path / "run.pt", width=4)


def test_a_checkpoint_written_less_often_resumes_exactly_and_holds_the_end(tmp_path):
    path = tmp_path / "run.pt"
    with pytest.raises(KeyboardInterrupt):
        run([8.0], path, crash_at=6, every=3)
    resumed, epochs = run([8.0], path, every=3)
    assert epochs == [4, 5, 6, 7, 8]
    torch.testing.assert_close(resumed, run([8.0])[0], rtol=0, atol=0)
    assert run([8.0], path, every=3)[1] == []


def test_a_failed_write_keeps_the_last_checkpoint(tmp_path):
    Checkpoint(tmp_path / "run.pt", records=["first"]).save({"epoch": 1})
    with pytest.raises(TypeError, match="pickle"):
        Checkpoint(tmp_path / "run.pt").save({"epoch": (n for n in [2])})
    checkpoint = Checkpoint(tmp_path / "run.pt")
    assert (checkpoint.load(), checkpoint.records) == ({"epoch": 1}, ["first"])
    assert list(tmp_path.iterdir()) == [checkpoint.path]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:500]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("my notes"),
        lambda path: torch.save({"weight": torch.ones(1)}, path),
    ],
)
def test_other_files_are_refused_and_kept(spoil, tmp_path):
    run([1.0], path := tmp_path / "run.pt")
    spoil(path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=r"Cannot resume from .*run\.pt"):
        run([1.0], path)
    assert path.read_bytes() == content


def test_loading_runs_no_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    (checkpoint := Checkpoint(tmp_path / "run.pt")).save({"epoch": Toucher()})
    with pytest.raises(ValueError, match="Cannot resume"):
        checkpoint.load()
    assert not (tmp_path / "touched").exists()
