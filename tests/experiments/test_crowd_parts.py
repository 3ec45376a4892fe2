"""Crowd counting's density maps, batches, networks and photographs, each by itself."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import truncnorm
from studies.crowd import data as crowd_data
from studies.crowd.batches import Crops, SceneBatches, crop
from studies.crowd.cache import Example
from studies.crowd.counters import Counter
from studies.crowd.density import density_map
from studies.crowd.networks import CSRNet, FrozenCSRNet, LightNetwork

CPU = torch.device("cpu")


@pytest.mark.parametrize("grid", [(1, 1), (4, 7), (30, 50)])
@pytest.mark.parametrize(
    "heads",
    [[], [[0, 0]], [[50, 30], [50, 30]], [[-40, 3], [0, 0], [49.9, 29.9], [300, 300], [20, 10], [20, 10]]],
    ids=["nobody", "corner", "marked-twice", "border-and-outside"],
)
def test_a_density_map_sums_to_its_count(heads, grid):
    density = density_map(np.array(heads, dtype=float).reshape(-1, 2), (30, 50), grid)
    assert density.shape == grid
    assert density.min() >= 0
    assert density.sum() == pytest.approx(len(heads), abs=1e-9)


def test_a_density_map_is_the_histogram_of_geometry_adaptive_gaussians():
    random = np.random.default_rng(0)
    heads, draws, expected = random.uniform(0, (64, 40), (7, 2)), 50_000, np.zeros((5, 8))
    for head in heads:
        scale = 0.3 * np.mean(sorted(np.hypot(*(other - head)) for other in heads)[1:4])
        x, y = truncnorm.rvs(
            -head / scale, ((64, 40) - head) / scale, head, scale, size=(draws, 2), random_state=random
        ).T
        expected += np.histogram2d(y, x, (5, 8), [(0, 40), (0, 64)])[0] / draws
    np.testing.assert_allclose(density_map(heads, (40, 64), (5, 8)), expected, atol=0.01)


@pytest.mark.parametrize("stride", [1, 8])
@pytest.mark.parametrize("side", [3, 6, 12])
def test_a_crop_keeps_inputs_and_density_together(stride, side):
    block, whole = torch.ones(stride, stride), torch.rand(5, 9)
    inputs, density = crop(Example(whole.kron(block)[..., None], whole), side, np.random.default_rng(0))
    assert density.shape == (side, side)
    assert len(density.unique()) == min(side, 5) * min(side, 9)
    assert torch.equal(inputs[..., 0], density.contiguous().kron(block))


def test_unlabelled_scenes_change_no_labelled_batch():
    scenes = [Example(torch.rand(6, 7, 2), torch.rand(6, 7)) for _ in range(5)]
    alone, joined = (
        list(SceneBatches(scenes[:3], unlabelled, Crops(2, 3, 4, 5), torch.Generator().manual_seed(0), CPU))
        for unlabelled in ([], scenes[3:])
    )
    assert [(len(a.unlabelled), len(b.unlabelled)) for a, b in zip(alone, joined, strict=True)] == [(0, 3)] * 5
    assert all(torch.equal(a.x, b.x) and torch.equal(a.y, b.y) for a, b in zip(alone, joined, strict=True))


def test_csrnet_b_is_the_published_architecture():
    with torch.device("meta"):
        one, four = CSRNet(1), CSRNet(4)
    assert sum(weight.numel() for weight in one.parameters()) == 16_263_489
    decoder = [(layer.out_channels, layer.kernel_size, layer.dilation) for layer in one.decoder[::2]]
    assert decoder == [(width, (3, 3), (2, 2)) for width in (512, 512, 512, 256, 128, 64)]
    assert (four.decoder[-2].out_channels, four.output.groups, four.output.weight.shape) == (256, 4, (4, 64, 1, 1))
    assert four.front(torch.empty(2, 3, 48, 80, device="meta")).shape == (2, 512, 6, 10)


def test_a_frozen_csrnet_reads_cached_features_as_csrnet_reads_pixels():
    whole = CSRNet(2)
    with torch.device("meta"):
        frozen = FrozenCSRNet(2)
    frozen.load_state_dict(whole.state_dict(), assign=True)
    assert {name.split(".")[0] for name, w in frozen.named_parameters() if w.requires_grad} == {"decoder", "output"}
    pixels = torch.randn(1, 3, 24, 16)
    cached, plain = (network(network.encoder(pixels)[None]) for network in (frozen, whole))  # NNPACK's, then PyTorch's
    torch.testing.assert_close(cached, plain, rtol=0, atol=1e-3 * plain.abs().max().item())


def test_photographs_are_read_upright_and_at_any_depth(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 9), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(pixels).convert("RGBA").save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(crowd_data.read_image(tmp_path / "turned.png", upright=True)[1], np.rot90(pixels, -1))
    np.testing.assert_array_equal(crowd_data.read_image(tmp_path / "deep.png"), [pixels] * 3)


@pytest.mark.parametrize(("size", "grid"), [((1, 1), (1, 1)), ((23, 41), (3, 5)), ((300, 600), (4, 8))])
def test_a_photograph_of_any_size_is_counted_and_a_large_one_shrunk(size, grid):
    counter = Counter(LightNetwork(4).eval(), longest_side=64)
    consensus, views = counter.density_maps(torch.randint(256, (3, *size), dtype=torch.uint8))
    assert views.shape == (*grid, 4)
    torch.testing.assert_close(consensus, views.mean(-1))
