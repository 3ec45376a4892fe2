"""Count the people in photographs, with a counter that crowd.py saved. Prints a CSV of image and count."""

import argparse
import csv
import sys
from pathlib import Path

from studies.crowd.data import read_image
from studies.crowd.networks import grid_of, normalised, read
from studies.crowd.weights import Counter, load_counter
from torch import Tensor


def density_maps(counter: Counter, image: Tensor) -> tuple[Tensor, Tensor]:
    """The consensus, (height, width), and the views, (height, width, M), in people per cell.

    A photograph larger than any in training is shrunk, which keeps its heads near the sizes that the network knows.
    """
    grid = grid_of(image.shape[1:], min(counter.longest_side / max(image.shape[1:]), 1.0))
    consensus, views = read(counter.network, counter.network.encode(normalised(image, grid)))
    return consensus.unflatten(0, grid), views.unflatten(0, grid)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counter", type=Path, help="a file from counters/ in the --out of crowd.py")
    parser.add_argument("images", type=Path, nargs="+", metavar="image")
    args = parser.parse_args(argv)
    try:
        counter = load_counter(args.counter)
    except ValueError as error:
        sys.exit(str(error))

    table, failed = csv.writer(sys.stdout, lineterminator="\n"), False
    table.writerow(["image", "count"])
    for path in args.images:
        try:
            image = read_image(path, upright=True)
        except ValueError as error:  # one bad file costs no other
            print(error, file=sys.stderr)
            failed = True
            continue
        table.writerow([path, round(float(density_maps(counter, image)[0].sum()))])
        sys.stdout.flush()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
