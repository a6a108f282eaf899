"""The sweeps that come with ncray."""

from pathlib import Path

from ncray.core.locations import PACKAGE

DEFAULT, DEFAULT_ON_A_CLUSTER = "quickstart", "resnet34"


def shipped_sweeps() -> dict[str, Path]:
    """The file of each shipped sweep, by its name."""
    in_wheel, in_checkout = PACKAGE / "_sweeps", PACKAGE.parent / "sweeps"
    return {
        path.stem: path for path in sorted((in_wheel if in_wheel.is_dir() else in_checkout).glob("*.yaml"))
    }
