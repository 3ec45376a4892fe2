import pytest
import torch
from torch import nn

from probdicom.views.neural.resnet import BasicBlock, cifar_resnet


@pytest.mark.parametrize(("depth", "millions"), [(20, 0.27), (32, 0.46)])
def test_sizes_are_the_published_ones(depth, millions):
    network = cifar_resnet(depth, 10)
    main_path = {name: layer for name, layer in network.named_modules() if "downsample" not in name}
    layers = [layer for layer in main_path.values() if isinstance(layer, nn.Conv2d | nn.Linear)]
    assert len(layers) == depth
    assert round(sum(layer.weight.numel() for layer in layers) / 1e6, 2) == millions
    x = torch.randn(2, 3, 32, 32)
    assert nn.Sequential(*list(network)[:6])(x).shape == (2, 64, 8, 8)
    assert network(x).shape == (2, 10)


def test_weights_are_named_as_in_torchvision():
    plain = {"conv1.weight", "bn1.weight", "bn1.bias", "conv2.weight", "bn2.weight", "bn2.bias"}
    shortcut = {"downsample.0.weight", "downsample.1.weight", "downsample.1.bias"}
    assert dict(BasicBlock(4, 4).named_parameters()).keys() == plain
    assert dict(BasicBlock(4, 8, stride=2).named_parameters()).keys() == plain | shortcut


def test_a_block_with_no_residual_is_a_relu():
    block, x = BasicBlock(4, 4), torch.randn(2, 4, 5, 5)
    nn.init.zeros_(block.bn2.weight)
    assert torch.equal(block(x.clone()), x.relu())


@pytest.mark.parametrize("depth", [2, 18])
def test_impossible_depths(depth):
    with pytest.raises(ValueError, match=r"6n \+ 2"):
        cifar_resnet(depth, 10)
