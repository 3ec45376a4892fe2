import pandas as pd
import pytest
import speed
import speed_engines
import torch

from probdicom.objectives.dicom import DiCoMObjective
from probdicom.training.trainer import train
from probdicom.views.networks import ModuleViews


def test_the_benchmark_reports_every_engine(tmp_path, monkeypatch):
    monkeypatch.setattr(speed, "PAPER_GRID", (0.1, 1.0))
    assert speed.main(["--epochs", "1", "--seeds", "1", "--device", "cpu", "--out", str(tmp_path)]) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert results.engine.tolist() == ["probdicom", "torch-loop", "pyro-loop"]
    assert (results.run_steps_per_s > 0).all()


@pytest.mark.parametrize("make_step", [speed_engines.torch_step, speed_engines.pyro_step])
def test_the_loops_take_the_same_step_as_the_trainer(make_step):
    batch = speed.synthetic_rows(6, 9, torch.device("cpu"))
    looped, batched = speed_engines.PlainViews(speed.INPUTS).eval(), speed_engines.PlainViews(speed.INPUTS)
    batched.load_state_dict(looped.state_dict())
    with speed_engines.pyro.get_param_store().scope():
        make_step(looped, 0.3, 0.7)(batch)

    views = ModuleViews(list(batched.members), outputs=1, augment=torch.clone)
    objective = DiCoMObjective(views, torch.tensor([0.3]), torch.tensor([0.7]))
    optimizer = torch.optim.SGD(objective.parameters(), **speed_engines.SGD_SETTINGS)
    train(objective, [batch], None, optimizer, max_epochs=1, max_grad_norm=speed_engines.MAX_GRAD_NORM)
    torch.testing.assert_close(looped.state_dict(), batched.state_dict(), rtol=0, atol=1e-7)
