"""Crowd counting on ShanghaiTech Part A: the paper's Table 4, and a counter with unlike views.

Finished cells and checkpoints are kept in --out, so an interrupted study goes on where it stopped.
Each cell also saves its network under counters/, for crowd_count.py.
"""

import argparse
import sys
from functools import partial
from itertools import chain, product
from pathlib import Path

import pandas as pd
import torch
from studies import study
from studies.crowd import cache, cell, data, report, unlike
from studies.crowd.batches import Crops
from studies.crowd.cell import Benchmark, Protocol, counter_path
from studies.crowd.counters import load_counter
from studies.crowd.fronts import FRONTS, Encoder
from studies.crowd.networks import NETWORKS
from studies.crowd.weights import find_pretrained, pretrained, pretrained_front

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
BRIEF = Protocol(  # CSRNet's back end costs 50 times the light one's, so a CPU affords few steps and no search
    crops=Crops(labelled=1, unlabelled=1, side=24, steps=50),
    epochs=3,
    search_share=1,
    learning_rate=1e-4,
    weight_decay=0.3,
    kappas_div=(0.1,),
    kappas_csc=(0.05,),
)
PROTOCOLS = {
    ("quick", "light"): QUICK,
    ("quick", "csrnet"): QUICK._replace(epochs=60, learning_rate=1e-4),  # gentler, as VGG16 is trained too
    ("quick", "csrnet-frozen"): BRIEF,
    **{("paper", network): PAPER for network in NETWORKS},
}
SEEDS = {"quick": (20, 40, 60), "paper": (9999,)}


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = study.argument_parser(__doc__)
    study.add_jobs(parser)
    parser.add_argument("--methods", nargs="+", choices=cell.METHODS | unlike.METHODS, help="default: the network's")
    parser.add_argument(
        "--labels", nargs="+", type=study.at_least(2), default=[30, 120, 210], help="images (default: 30 120 210)"
    )
    parser.add_argument("--protocol", choices=SEEDS, default="quick", help="quick (default), or Appendix B's")
    parser.add_argument(
        "--network", choices=[*NETWORKS, "unlike"], help="default: csrnet on a GPU or under --protocol paper"
    )
    parser.add_argument("--fronts", nargs="+", choices=FRONTS, help="of --network unlike (default: dinov2 resnet18)")
    parser.add_argument("--weights", nargs="+", help="of each front end: a name on Hugging Face, or a file")
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds train_data and test_data")
    parser.add_argument("--epochs", type=study.at_least(1), help="default: the protocol's")
    parser.add_argument(
        "--bfloat16", action=argparse.BooleanOptionalAction, help="mixed precision; default: on a GPU that has it"
    )
    args = parser.parse_args(argv)
    args.network = args.network or ("csrnet" if args.device.type == "cuda" or args.protocol == "paper" else "light")
    methods = list(unlike.METHODS if args.network == "unlike" else cell.METHODS)
    if not set(args.methods or []) <= set(methods):
        parser.error(f"the methods of --network {args.network} are {', '.join(methods)}")
    args.methods = args.methods or methods
    if args.network == "unlike":
        args.fronts = list(dict.fromkeys(args.fronts or ["dinov2", "resnet18"]))
        if args.protocol == "paper" or args.bfloat16 or len(args.fronts) < 2:
            parser.error("--network unlike needs two --fronts or more, and has no --protocol paper or --bfloat16")
    elif args.fronts:
        parser.error("--fronts needs --network unlike")
    fronts = [FRONTS[name] for name in args.fronts] if args.fronts else [NETWORKS[args.network].front_end]
    args.weights = args.weights or [front.weights for front in fronts]
    if len(args.weights) != len(fronts):
        parser.error(f"--weights needs one for each front end, like {' '.join(front.weights for front in fronts)}")
    if args.bfloat16 is None:
        args.bfloat16 = args.device.type == "cuda" and torch.cuda.get_device_capability(args.device)[0] >= 8
    args.out = args.out or Path("results", f"crowd-{args.network}-{args.protocol}")
    return args


def read_data(args: argparse.Namespace) -> tuple[list[data.Scene], list[data.Scene]]:
    folder = data.find(args.data)
    everything, test = (data.read_scenes(folder / part) for part in ("train_data", "test_data"))
    train = data.without_copies(everything, test)
    print(
        f"{folder}: {len(train)} training and {len(test)} test images. "
        f"Left out {len(everything) - len(train)} training images that are also in the test set."
    )
    if max(args.labels) > len(train):
        raise ValueError(f"--labels {max(args.labels)} is more than the {len(train)} training images.")
    return train, test


def build_benchmark(args: argparse.Namespace, train: list[data.Scene], test: list[data.Scene]) -> Benchmark:
    """Check everything, and fill the cache, before any training."""
    protocol = PROTOCOLS[args.protocol, args.network]
    protocol = protocol._replace(epochs=args.epochs or protocol.epochs)
    weights = find_pretrained(args.weights[0])
    network = pretrained(args.network, 1, weights)
    network.mixed_precision = args.bfloat16
    train_files, test_files = (cache.prepare(scenes, network.encoder, args.device) for scenes in (train, test))
    settings = {
        "network": args.network,
        "bfloat16": args.bfloat16,
        "data_and_weights": cache.digest(*(path.name.encode() for path in train_files + test_files)),
        **protocol._asdict(),
        "crops": protocol.crops and protocol.crops._asdict(),
    }
    longest_side = max(max(scene.size) for scene in train)
    shared = args.network, weights, args.bfloat16, protocol, train_files, test_files, longest_side
    return Benchmark(*shared, args.device, args.out, settings)


def build_unlike(args: argparse.Namespace, train: list[data.Scene], test: list[data.Scene]) -> unlike.Benchmark:
    weights = {name: find_pretrained(source) for name, source in zip(args.fronts, args.weights, strict=True)}
    encoders = [Encoder(pretrained_front(name, path)) for name, path in weights.items()]

    def files(scenes: list[data.Scene], zoom: float) -> list[unlike.Files]:
        return list(zip(*(cache.prepare(scenes, encoder, args.device, zoom) for encoder in encoders), strict=True))

    recipes = [unlike.SUPERVISED, *(unlike.METHODS[method] for method in args.methods)]
    zooms = {zoom for recipe in recipes for zoom in (*recipe.labelled, *recipe.unlabelled)}
    train_files, test_files = {zoom: files(train, zoom) for zoom in zooms}, files(test, 1.0)
    epochs = args.epochs or unlike.EPOCHS
    settings = {
        "fronts": args.fronts,
        "data_and_weights": cache.digest(*(path.name.encode() for path in chain(*train_files[1.0], *test_files))),
        "epochs": epochs,
        "methods": {name: recipe._asdict() for name, recipe in unlike.METHODS.items()},
    }
    longest_side = max(max(scene.size) for scene in train)
    return unlike.Benchmark(weights, epochs, train_files, test_files, longest_side, args.device, args.out, settings)


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    with study.exit_on_bad_input():
        train, test = read_data(args)
        benchmark = (build_unlike if args.fronts else build_benchmark)(args, train, test)
    run = partial(unlike.run, benchmark) if isinstance(benchmark, unlike.Benchmark) else partial(cell.run, benchmark)
    cells = [
        {"method": method, "labels": labels, "seed": seed}
        for seed, labels, method in product(args.seeds or SEEDS[args.protocol], args.labels, args.methods)
    ]
    finished, status = study.run_cells(run, cells, benchmark.settings, args)

    table, keys = pd.DataFrame(finished), list(cells[0])
    tables = {"results": table.drop(columns=["grid", "seconds"], errors="ignore"), "timings": table[[*keys, "seconds"]]}
    print(report.summary(table))
    if args.fronts:
        print(report.unlike_views(table, args.fronts))
    else:
        tables["grid"] = pd.json_normalize(finished, "grid", keys)
    shown = max(finished, key=lambda one: (list(cell.METHODS | unlike.METHODS).index(one["method"]), one["labels"]))
    counter = load_counter(counter_path(args.out, *(shown[key] for key in keys)))
    examples = report.examples(counter, test, "{method}, {labels} labels, seed {seed}".format(**shown))
    study.write(args.out, **tables, examples=examples)
    return status


if __name__ == "__main__":
    sys.exit(main())
