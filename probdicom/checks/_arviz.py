"""All use of ArviZ, whose 0.x and 1.x series differ in containers, keywords and plots. It needs no PyTorch."""

import math
import warnings
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import ArrayLike

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0, for which this module is ready
    az: Any = import_module("arviz")  # untyped: each series lacks names that the other has

Draws = Mapping[str, Any]  # arrays or CPU tensors by name, each (chains, draws, ...)

_LEGACY = az.__version__.startswith("0.")
_COLUMNS = 3


def to_arviz(draws: Draws) -> Any:
    """`draws`, each (chains, draws, ...), as an `InferenceData` in ArviZ 0.x and a `DataTree` in 1.x.

    They form the posterior group, apart from the sampler's flag "diverging", which goes to `sample_stats`.
    """
    posterior = {name: np.asarray(values) for name, values in draws.items()}
    shapes = {name: values.shape for name, values in posterior.items()}
    if len({shape[:2] for shape in shapes.values()}) != 1 or min(map(len, shapes.values())) < 2:
        raise ValueError(f"Draws must share their first two axes, (chains, draws); got the shapes {shapes}.")
    groups = {"posterior": posterior}
    if "diverging" in posterior:
        groups["sample_stats"] = {"diverging": posterior.pop("diverging")}
    return from_groups(groups)


def from_groups(groups: Mapping[str, Draws], **labels: Any) -> Any:
    """`labels` are `dims` and `coords`."""
    return az.from_dict(**groups, **labels) if _LEGACY else az.from_dict(groups, **labels)


def convergence(draws: Draws) -> tuple[float, float]:
    """The largest rank-normalised split R̂ and the smallest bulk or tail ESS. NaN for a chain that never moved."""
    data = to_arviz(draws)

    def entries(diagnostic: Any) -> np.ndarray:
        return np.concatenate([np.ravel(diagnostic[name]) for name in diagnostic.data_vars])

    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = [az.ess(data, method="bulk"), az.ess(data, method="tail", prob=(0.05, 0.95))]
        return float(entries(az.rhat(data)).max()), float(np.min([entries(size) for size in sizes]))


def monte_carlo_error(draws: ArrayLike, statistic: str) -> float:
    """The standard error of the "mean" or the "sd" of `draws` (chains, draws), allowing for autocorrelation."""
    if statistic == "sd":  # by the delta method, as ArviZ has it; its own raises in 0.23 where Numba is installed
        squares = np.square(draws - np.mean(np.asarray(draws)))
        return float(monte_carlo_error(squares, "mean") / (2 * np.sqrt(squares.mean())))
    return az.mcse(to_arviz({"x": draws}), method="mean")["x"].item()


def plot_densities(sources: Mapping[str, Draws], path: str | Path, title: str = "") -> None:
    """Overlay the draws of several sources, such as a sampler and a closed form, with a panel per quantity."""
    # ArviZ 1.x joins the sources along their chains and draws, so they must have as many of each.
    count = min(math.prod(np.shape(values)[:2]) for draws in sources.values() for values in draws.values())
    data = {
        label: to_arviz({name: _thin(values, count) for name, values in draws.items()})
        for label, draws in sources.items()
    }
    first = next(iter(data.values())).posterior
    grid, size = _layout(sum(math.prod(first[name].shape[2:]) for name in first.data_vars))
    if _LEGACY:
        axes = az.plot_density(
            list(data.values()),
            data_labels=list(data),
            hdi_prob=0.999,
            point_estimate=None,
            shade=0.15,
            grid=grid,
            figsize=size,
            textsize=10,
            backend="matplotlib",
            show=False,
        )
        figure = np.ravel(axes)[0].figure
    else:
        hidden = dict.fromkeys(["credible_interval", "point_estimate", "point_estimate_text"], False)
        plots = az.plot_dist(data, kind="kde", visuals=hidden, **_panels(size))
        plots.add_legend("model", title="")
        figure = plots.viz["figure"].item()
    _save(figure, path, title)


def plot_ranks(ranks: Draws, path: str | Path, title: str = "") -> None:
    """Each quantity's ECDF of ranks in [0, 1], less the uniform's, with ArviZ's test of uniformity at 99 %."""
    grid, size = _layout(len(ranks))
    if _LEGACY:
        figure = plt.figure(figsize=size)
        for index, (name, values) in enumerate(ranks.items(), start=1):
            axes = figure.add_subplot(*grid, index, title=name, xlabel="rank")
            az.plot_ecdf(
                np.ravel(values),
                eval_points=np.linspace(0.01, 0.99, 50),
                cdf=lambda rank: rank,
                difference=True,
                confidence_bands="optimized",
                ci_prob=0.99,
                ax=axes,
                backend="matplotlib",
                show=False,
            )
    else:
        plots = az.plot_ecdf_pit(to_arviz(ranks), group="posterior", envelope_prob=0.99, **_panels(size))
        figure = plots.viz["figure"].item()
    _save(figure, path, title)


def _thin(values: ArrayLike, count: int) -> np.ndarray:
    """`count` evenly spaced draws of all chains, as one chain."""
    pooled = np.concatenate(np.asarray(values))
    return pooled[None, np.arange(count) * len(pooled) // count]


def _layout(panels: int) -> tuple[tuple[int, int], tuple[float, float]]:
    """The grid's rows and columns, and the figure's size in inches."""
    rows, columns = math.ceil(panels / _COLUMNS), min(panels, _COLUMNS)
    return (rows, columns), (3.6 * columns, 2.4 * rows + 0.5)


def _panels(size: tuple[float, float]) -> dict[str, Any]:
    """ArviZ 1.x's keywords for that layout."""
    figure = {"figsize": size, "sharex": False, "sharey": False}
    return {"backend": "matplotlib", "col_wrap": _COLUMNS, "figure_kwargs": figure}


def _save(figure: Any, path: str | Path, title: str) -> None:
    try:
        for axes in figure.axes:
            axes.locator_params("x", nbins=5)
        figure.suptitle(title)
        figure.set_layout_engine("constrained")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=100)
    finally:
        plt.close(figure)
