"""A variational autoencoder of all rows, then a regression from its code (model M1 of Kingma et al., 2014).

The search is over the decoder's noise, which sets how much of a row the code keeps. Without it a code of
standardised inputs keeps little, and the regression can do no better than the mean.
"""

from collections.abc import Sequence

import pyro
import torch
from pyro.distributions import Normal
from torch import Tensor
from torch.nn import functional as F

from methods import Fit, Task
from methods._neural import Network, Objective, fit_runs, mean_square
from probdicom.training.batches import Batch
from probdicom.training.elbo import run_losses
from probdicom.training.scope import seeded
from probdicom.training.trainer import train

NOISES = (0.1, 0.3, 0.7)
MAX_CODE, HIDDEN, BATCH_SIZE, LEARNING_RATE = 32, (100,), 128, 5e-3
STEPS_PER_EPOCH = 3  # of the autoencoder, for each epoch that the protocol allows


class Autoencoder(Objective):
    noise: Tensor

    def __init__(self, inputs: int, noise: Sequence[float] = NOISES) -> None:
        super().__init__(noise=noise)
        self.width = min(inputs, MAX_CODE)
        self.encoder = Network(self.runs, inputs, HIDDEN, (2 * self.width,))
        self.decoder = Network(self.runs, self.width, HIDDEN, (inputs,))

    def forward(self, x: Tensor) -> Tensor:
        return run_losses(self.model, self.guide, x) / len(x)

    def model(self, x: Tensor) -> None:
        z = pyro.sample("z", Normal(x.new_zeros(()), x.new_ones(())).expand((len(self.noise), len(x), self.width)))
        pyro.sample("x", Normal(self.decoder(z), self.noise[:, None, None]), obs=x)

    def guide(self, x: Tensor) -> None:
        pyro.sample("z", self.code(x))

    def code(self, x: Tensor) -> Normal:
        loc, spread = self.encoder(x).chunk(2, -1)
        return Normal(loc, 1e-4 + F.softplus(spread - 2))


class FromCode(Objective):
    """Trained on draws of the code, and asked at its mean."""

    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__(decoder_noise=autoencoder.grid["noise"].tolist())
        self.autoencoder = autoencoder.requires_grad_(False)
        self.network = Network(self.runs, autoencoder.width)

    def forward(self, batch: Batch) -> Tensor:
        code = self.autoencoder.code(batch.x)
        return mean_square(self.network(code.loc + code.scale * torch.randn_like(code.loc[0])) - batch.y)

    def predict(self, x: Tensor) -> Tensor:
        return self.network(self.autoencoder.code(x).loc)[..., 0]


def fit(task: Task) -> Fit:
    x = torch.cat([task.rows.x, task.rows.unlabelled])
    steps = STEPS_PER_EPOCH * task.protocol.max_epochs
    with seeded(task.seed, x.device):
        autoencoder = Autoencoder(x.shape[1]).to(x.device)
        optimizer = torch.optim.Adam(autoencoder.parameters(), LEARNING_RATE, fused=True)
        batches = (x[rows] for rows in torch.randint(len(x), (steps, BATCH_SIZE)))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        train(autoencoder, batches, None, optimizer, runs=autoencoder.runs, max_epochs=1, scheduler=schedule)
    return fit_runs(lambda: FromCode(autoencoder), task)
