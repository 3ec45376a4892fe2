import numpy as np
import pyro
import pytest
import torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _fresh_start_on_one_thread():
    pyro.clear_param_store()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the tensors are tiny, and threads that wait for a busy core are slow


@pytest.fixture
def table():
    """Inputs, labels for the first 80 of 300 rows, and the noiseless truth."""
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 3))
    truth = 2 * X[:, 0] - X[:, 1]
    y = truth + random.normal(0, 0.3, 300)
    y[80:] = np.nan
    return X, y, truth
