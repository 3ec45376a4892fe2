from dataclasses import replace

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceMeanField_ELBO
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

from probdicom.mutual.features import read
from probdicom.mutual.objective import MutualObjective, Terms
from probdicom.training.scope import isolated_pyro, seeded
from probdicom.views.neural.bayesian import BayesianNetwork
from probdicom.views.neural.resnet import cifar_resnet

ALONE = Terms(
    0.1,
    distillation=0,
    temperature=3,
    parameter_diversity=0,
    feature_diversity=0,
    parameter_distance="ot",
    feature_distance="fused",
)
DIVERSITY = {f"param-{kind}": dict(parameter_diversity=1, parameter_distance=kind) for kind in ("ot", "kl")} | {
    f"feature-{kind}": dict(feature_diversity=2, feature_distance=kind) for kind in ("l1", "l2", "kl", "fused")
}


def small_peers(count):
    return [
        BayesianNetwork(nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3)))
        for _ in range(count)
    ]


def losses(peers, batch, **terms):
    """On the same draw of the weights at every call."""
    with seeded(1), isolated_pyro():
        return MutualObjective(peers, replace(ALONE, **terms), rows=5000).losses(*batch)


@pytest.fixture
def batch():
    return torch.randn(10, 4), torch.randint(3, (10,))


def test_a_lone_loss_is_pyros_elbo_per_row(batch):
    peers = small_peers(2)

    def model(x, y):
        with poutine.scale(scale=0.1):
            logits = peers[0].model(x)
        with pyro.plate("rows", 5000, subsample=torch.arange(len(x))):
            pyro.sample("y", pyro.distributions.Categorical(logits=logits), obs=y)

    with seeded(1), isolated_pyro():
        expected = TraceMeanField_ELBO().differentiable_loss(model, poutine.scale(peers[0].guide, 0.1), *batch)
    torch.testing.assert_close(losses(peers, batch)[0], expected / 5000)


def test_distillation_is_the_mean_kl_from_the_other_peers(batch):
    peers = small_peers(3)
    with seeded(1), torch.no_grad():
        own, *others = (softmax(peer(batch[0]).double().numpy() / 0.5, axis=1) for peer in peers)
    expected = sum(0.5**2 * entropy(other, own, axis=1).mean() for other in others) / 2
    added = losses(peers, batch, distillation=1, temperature=0.5) - losses(peers, batch)
    assert added[0].item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("terms", DIVERSITY.values(), ids=DIVERSITY)
def test_a_peers_loss_sends_no_gradient_into_the_others(terms, batch):
    peers = small_peers(3)
    losses(peers, batch, distillation=1, **terms)[1].backward()
    assert all(weight.grad.any() for weight in peers[1].parameters())
    assert not any(w.grad is not None and w.grad.any() for peer in peers[::2] for w in peer.parameters())


def test_every_diversity_term_has_a_gradient_that_matters_in_resnet20():
    peers = [BayesianNetwork(cifar_resnet(20, 10)) for _ in range(2)]
    batch = torch.randn(16, 3, 8, 8), torch.randint(10, (16,))

    def gradient(**terms):
        return torch.cat([g.flatten() for g in torch.autograd.grad(losses(peers, batch, **terms)[0], peers[0].locs)])

    # The likelihood's gradient on a small batch is mostly noise, so the yardstick is the prior's steady pull.
    elbo = gradient()
    prior = (elbo - gradient(kl_weight=0)).norm()
    for name, terms in DIVERSITY.items():
        assert (gradient(**terms) - elbo).norm() > 0.1 * prior, name


def test_default_features_are_the_inputs_of_the_last_two_layers():
    network = nn.Sequential(nn.Conv1d(2, 4, 1), nn.ReLU(), nn.Conv1d(4, 3, 5), nn.Flatten(), nn.Linear(3, 2))
    x = torch.randn(7, 2, 5)
    reading = read(BayesianNetwork(network, initial_scale=1e-9), x, None)
    torch.testing.assert_close(tuple(reading), (network(x), network[:2](x).mean(2), network[:4](x)))


def test_default_features_skip_layers_whose_rows_are_patches():
    network = nn.Sequential(nn.Flatten(0, 1), nn.Linear(4, 3), nn.Unflatten(0, (7, 2)), nn.Flatten(), nn.Linear(6, 2))
    reading = read(BayesianNetwork(network), torch.randn(7, 2, 4), None)
    assert reading.shallow.shape == reading.deep.shape == (7, 6)


def test_named_blocks_are_read_before_an_in_place_layer_changes_them():
    network = nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace=True), nn.Linear(6, 5), nn.Linear(5, 2))
    x = torch.randn(7, 4)
    reading = read(BayesianNetwork(network, initial_scale=1e-9), x, ("0", "2"))
    torch.testing.assert_close((reading.shallow, reading.deep), (network[0](x), network[:3](x)))


@pytest.mark.parametrize("blocks", [None, ("0", "1")])
def test_features_of_sequences_are_averaged_over_their_tokens(blocks):
    layers = nn.Linear(4, 6), nn.Linear(6, 5), nn.Flatten(), nn.Linear(15, 2)
    x = torch.randn(7, 3, 4)
    reading = read(BayesianNetwork(nn.Sequential(*layers), initial_scale=1e-9), x, blocks)
    torch.testing.assert_close(reading.shallow, layers[0](x).mean(1))
