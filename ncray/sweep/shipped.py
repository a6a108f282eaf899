"""The sweeps that come with ncray."""

from pathlib import Path

DEFAULT, DEFAULT_ON_A_CLUSTER = "quickstart", "resnet34"


def shipped_sweeps() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    in_wheel, in_checkout = package / "_sweeps", package.parent / "sweeps"
    return {
        path.stem: path for path in sorted((in_wheel if in_wheel.is_dir() else in_checkout).glob("*.yaml"))
    }
