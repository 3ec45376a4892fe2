import pytest
import torch

from probdicom.consensus import Prior
from probdicom.training.batches import Batch
from probdicom.training.compiled import CompiledGradients
from probdicom.training.trainer import backpropagate
from probdicom.views.neural.architectures import parse_architecture
from probdicom.views.neural.search import Search


def trained(gradients, inputs, kappas, device="cpu"):
    x = torch.randn(80, inputs, generator=torch.Generator().manual_seed(0)).to(device)
    rows, validation = Batch(x[:13], x[:13, :1], x[30:]), Batch(x[13:30], x[13:30, :1], x[:0])
    search = Search(parse_architecture("dicom-n-2"), Prior(), 0.05, 10, 12, 2, gradients=gradients)
    views, outcome = search.train(search.grid(kappas, kappas, rows), rows, validation, seed=0)
    return views.state_dict(), outcome


def test_a_recorded_step_trains_like_pyros_as_runs_rows_and_inputs_change(monkeypatch):
    monkeypatch.setattr("probdicom.views.neural.networks.BODY_WIDTHS", (14,))  # each layer takes seconds to record
    recorded = CompiledGradients(backend="eager")  # the recording, without the half minute of a C++ compiler
    # PyTorch's compiler would trace each recording once more. That it can is shown on the first.
    compilers = iter([torch.compile])
    monkeypatch.setattr(
        torch, "compile", lambda step, **options: next(compilers, lambda *_, **__: step)(step, **options)
    )
    # In the first, runs = inputs = 9 by accident, which a recording must not rely on afterwards.
    for inputs, kappas in (9, (0.0, 0.5, 1.0)), (5, (0.1, 1.0)):
        expected = trained(backpropagate, inputs, kappas)
        torch.testing.assert_close(trained(recorded, inputs, kappas), expected)
    assert len(expected[1].last_epoch.unique()) > 1  # runs left the batch on the way


@pytest.mark.cuda
def test_the_compiled_step_trains_like_pyros_on_a_gpu():
    compiled, expected = (trained(way, 5, (0.1, 1.0), "cuda") for way in (CompiledGradients(), backpropagate))
    torch.testing.assert_close(compiled, expected, rtol=1e-3, atol=1e-4)
