"""Running a release's code beside this checkout's. `git worktree add DIR a90bbc9` makes its folder."""

import argparse
import os
from pathlib import Path

THIS = Path(__file__).resolve().parents[1]


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--released", type=Path, metavar="DIR", help="a release's checkout, to time it too")


def environment(checkout: Path) -> dict[str, str]:
    """The environment in which `python -P` imports that checkout's ncray and benchmarks."""
    paths = (checkout.resolve(), checkout.resolve() / "benchmarks")
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
