"""Other users cannot read what ncray keeps of private data."""

import os
import shutil

import pytest

from tests.support import helpers, layouts


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def open_to_others(root):
    """The files with content that the group or others can reach and read."""
    found = []
    for path in root.iterdir() if root.stat().st_mode & 0o011 else ():
        if path.is_dir():
            found += open_to_others(path)
        elif path.stat().st_size and path.stat().st_mode & 0o077:
            found.append(path)
    return found


def test_the_cache_and_the_ids_are_closed_also_where_they_were_open(tmp_path, cache):
    own = layouts.own(tmp_path / "mine") | {"name": "csv"}
    own["images"] = shutil.make_archive(tmp_path / "scans", "zip", tmp_path / "mine", "scans")
    train = {"model": {"name": "mlp", "freeze": True}, "image_size": 7, "epochs": 1, "augment": {}}
    sweep, samples = {"datasets": own, "methods": "vanilla", "train": train}, tmp_path / "out" / "samples"
    helpers.run_with_tables(sweep, tmp_path / "out")
    assert {"decoded", "features", "listings", "unpacked"} <= {path.name for path in cache.iterdir()}
    assert open_to_others(cache) + open_to_others(samples) == []

    helpers.load(**own, side=5)  # No later run uses this entry.
    for path in (samples, *samples.iterdir(), *cache.glob("*/*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    for path in cache.glob("decoded/*/*"):
        path.chmod(0o644)
    helpers.run_with_tables(sweep, tmp_path / "out")
    assert open_to_others(cache) + open_to_others(samples) == []


def test_public_images_can_still_be_shared(tmp_path, cache):
    layouts.waterbirds(tmp_path / "waterbirds")
    helpers.load("waterbirds", tmp_path)
    assert "pixels" in {path.name for path in open_to_others(cache)}
