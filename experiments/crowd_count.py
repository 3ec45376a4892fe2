"""Count the people in photographs, with a counter that crowd.py saved. Prints a CSV of image and count."""

import argparse
import csv
import sys
from pathlib import Path

from studies.crowd.data import read_image
from studies.crowd.weights import load_counter
from studies.study import exit_on_bad_input


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counter", type=Path, help="a file from counters/ in the --out of crowd.py")
    parser.add_argument("images", type=Path, nargs="+", metavar="image")
    args = parser.parse_args(argv)
    with exit_on_bad_input():
        counter = load_counter(args.counter)

    table, failed = csv.writer(sys.stdout, lineterminator="\n"), False
    table.writerow(["image", "count"])
    for path in args.images:
        try:
            image = read_image(path, upright=True)
        except ValueError as error:  # one bad file costs no other
            print(error, file=sys.stderr)
            failed = True
            continue
        table.writerow([path, round(float(counter.density_maps(image)[0].sum()))])
        sys.stdout.flush()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
