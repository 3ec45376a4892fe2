"""Install the lowest versions that pyproject.toml allows, in an environment of their own, and run the tests there.

    python tests/lowest_versions.py FOLDER [--instead torch==2.13.0] [-- PYTEST_ARGUMENTS]

Run it with the lowest Python, after changing a floor or using a library's newer feature. It needs the network.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


def name_of(requirement):
    return re.match(r"[\w-]+", requirement)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the environment")
    parser.add_argument("pytest", nargs="*", help="its arguments")
    parser.add_argument("--instead", action="append", default=[], metavar="PIN", help="in place of a package's floor")
    arguments = parser.parse_intermixed_args()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    floors = [each.replace(">=", "==") for each in [*project["dependencies"], *extras["cluster"], *extras["crowd"]]]
    pins = {name_of(pin): pin for pin in [*floors, *arguments.instead]}

    venv.create(arguments.folder, with_pip=True)
    python = arguments.folder.resolve() / ("Scripts" if os.name == "nt" else "bin") / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-e", f"{ROOT}[dev]", *pins.values()], check=True)
    sys.exit(subprocess.run([python, "-m", "pytest", *arguments.pytest], cwd=ROOT).returncode)


if __name__ == "__main__":
    main()
