"""Crowd counting on ShanghaiTech Part A: the paper's Table 4.

Finished cells and checkpoints are kept in --out, so an interrupted study goes on where it stopped.
Each cell also saves its network under counters/, for crowd_count.py.
"""

import argparse
import sys
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from studies import study
from studies.crowd import cache, data, report
from studies.crowd.batches import Crops
from studies.crowd.cell import METHODS, Benchmark, Protocol, counter_path, run
from studies.crowd.networks import NETWORKS
from studies.crowd.weights import find_pretrained, load_counter, pretrained

QUICK = Protocol(
    crops=Crops(labelled=8, unlabelled=4, side=24, steps=100),
    epochs=6,
    search_share=1 / 3,
    learning_rate=6e-3,
    weight_decay=0.3,
    kappas_div=(0.1, 1.0),
    kappas_csc=(0.05, 0.5),
)
PAPER = Protocol(  # Appendix B
    crops=None,
    epochs=1000,
    search_share=1,
    learning_rate=1e-5,
    weight_decay=1e-5,
    kappas_div=(1e-5, 1e-4, 1e-3),
    kappas_csc=(1e-5, 1e-4, 1e-3),
)
PROTOCOLS = {
    ("quick", "light"): QUICK,
    ("quick", "csrnet"): QUICK._replace(epochs=60, learning_rate=1e-4),  # gentler, as VGG16 is trained too
    ("paper", "light"): PAPER,
    ("paper", "csrnet"): PAPER,
}
SEEDS = {"quick": (20, 40, 60), "paper": (9999,)}


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = study.argument_parser(__doc__)
    study.add_jobs(parser)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="default: all")
    parser.add_argument(
        "--labels", nargs="+", type=study.at_least(2), default=[30, 120, 210], help="images (default: 30 120 210)"
    )
    parser.add_argument("--protocol", choices=SEEDS, default="quick", help="quick (default), or Appendix B's")
    parser.add_argument("--network", choices=NETWORKS, help="default: csrnet on a GPU or under --protocol paper")
    parser.add_argument("--weights", help="of the front end: a name on Hugging Face, or a file")
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds train_data and test_data")
    parser.add_argument("--epochs", type=study.at_least(1), help="default: the protocol's")
    parser.add_argument(
        "--bfloat16", action=argparse.BooleanOptionalAction, help="mixed precision; default: on a GPU that has it"
    )
    args = parser.parse_args(argv)
    args.network = args.network or ("csrnet" if args.device.type == "cuda" or args.protocol == "paper" else "light")
    if args.bfloat16 is None:
        args.bfloat16 = args.device.type == "cuda" and torch.cuda.get_device_capability(args.device)[0] >= 8
    args.out = args.out or Path("results", f"crowd-{args.network}-{args.protocol}")
    return args


def build_benchmark(args: argparse.Namespace) -> tuple[Benchmark, list[data.Scene]]:
    """Read and check everything, and fill the cache, before any training. Also returns the test scenes."""
    protocol = PROTOCOLS[args.protocol, args.network]
    protocol = protocol._replace(epochs=args.epochs or protocol.epochs)
    folder = data.find(args.data)
    everything, test = (data.read_scenes(folder / part) for part in ("train_data", "test_data"))
    train = data.without_copies(everything, test)
    print(
        f"{folder}: {len(train)} training and {len(test)} test images. "
        f"Left out {len(everything) - len(train)} training images that are also in the test set."
    )
    if max(args.labels) > len(train):
        raise ValueError(f"--labels {max(args.labels)} is more than the {len(train)} training images.")

    weights = find_pretrained(args.weights or NETWORKS[args.network].weights)
    network = pretrained(args.network, 1, weights)
    network.mixed_precision = args.bfloat16
    train_files, test_files = (cache.prepare(scenes, network, args.device) for scenes in (train, test))
    settings = {
        "network": args.network,
        "bfloat16": args.bfloat16,
        "data_and_weights": cache.digest(*(path.name.encode() for path in train_files + test_files)),
        **protocol._asdict(),
        "crops": protocol.crops and protocol.crops._asdict(),
    }
    longest_side = max(max(scene.size) for scene in train)
    shared = args.network, weights, args.bfloat16, protocol, train_files, test_files, longest_side
    return Benchmark(*shared, args.device, args.out, settings), test


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    with study.exit_on_bad_input():
        benchmark, test = build_benchmark(args)
    cells = [
        {"method": method, "labels": labels, "seed": seed}
        for seed, labels, method in product(args.seeds or SEEDS[args.protocol], args.labels, args.methods)
    ]
    finished, status = study.run_cells(partial(run, benchmark), cells, benchmark.settings, args)

    table, keys = pd.DataFrame(finished), list(cells[0])
    results, grid = table.drop(columns=["grid", "seconds"]), pd.json_normalize(finished, "grid", keys)
    print(report.summary(results))
    shown = max(finished, key=lambda cell: (list(METHODS).index(cell["method"]), cell["labels"]))
    counter = load_counter(counter_path(args.out, *(shown[key] for key in keys)))
    examples = report.examples(counter, test, "{method}, {labels} labels, seed {seed}".format(**shown))
    study.write(args.out, results=results, grid=grid, timings=table[[*keys, "seconds"]], examples=examples)
    return status


if __name__ == "__main__":
    sys.exit(main())
