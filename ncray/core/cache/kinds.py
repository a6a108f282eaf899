"""The kinds of entry. Each has a folder of its name in the cache."""

from typing import NamedTuple

HASH = "[0-9a-f]{24,32}"


class Kind(NamedTuple):
    """How the entries of one kind are named, held and removed."""

    key_pattern: str  # Only matching names are entries, since NCRAY_CACHE may hold the user's files too.
    is_read_at_once: bool = False  # A process is done with one entry when it asks for the next.
    is_optional: bool = False  # Callers can do without the entry, so failing to write it is no error.
    is_removable: bool = True


KINDS = {
    "cifar10": Kind(r"cifar-10-python\.tar\.gz"),
    "decoded": Kind(rf".+-\d+px-{HASH}"),
    "features": Kind(HASH, is_read_at_once=True),
    "generated": Kind(HASH),
    "listed": Kind(f".+-{HASH}"),
    "listings": Kind(rf"{HASH}\.json", is_read_at_once=True, is_optional=True),
    # `tracking` makes these databases. They may hold notes that were typed in, which nothing can make again.
    "mlflow": Kind("[0-9a-f]+", is_removable=False),
    "mnist": Kind(r"(train|t10k)-\w+-idx\d-ubyte\.gz"),
    "stored": Kind(HASH),
    "unpacked": Kind(HASH),
    "weights": Kind(r"resnet\d+-[0-9a-f]{8}\.pth"),
}
