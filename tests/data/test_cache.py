"""Sharing the cache among a run's processes, and `ncray cache`."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import numpy as np
import pytest

from ncray.config.inputs import InputSettings
from ncray.core import files
from ncray.core.cache import checksums, use
from ncray.core.cache import entry as cache_entry
from ncray.core.cache.downloads import fetch
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.files.tree import Tree
from tests.support import helpers, layouts

HASH = "0123456789abcdef01234567"


def test_workers_that_ask_together_download_once(web, cache, capsys):
    served, url = web
    (served / "archive").write_text("content")

    def ask(_):
        key = "resnet18-00000000.pth"
        return fetch(
            cache, "weights", key, f"{url}archive", lambda path: time.sleep(0.2), "", True
        ).read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == ["content"] * 4
    assert capsys.readouterr().err.count('"GET /archive') == 1


def loaded(entry, run, ratio=None, seed=0, side=8):
    return DATASETS.build(entry, replace(Locations.choose(), run=run)).load(
        ratio, seed, InputSettings(image_size=side)
    )


def contents(data):
    splits = {
        name: [split.labels, split.attributes, split.clean_labels, split.inputs()[:], asdict(split.who())]
        for name, split in data.splits.items()
    }
    return vars(data) | {"splits": splits}


def test_a_runs_trials_get_what_it_listed_and_the_next_run_lists_again(tmp_path, cache, monkeypatch):
    entry = layouts.own(tmp_path / "own") | {"name": "csv", "audit": ["site"], "bias": "shortcut"}
    asked = [(None, 0, 8), (None, 0, 4), (0.1, 0, 8), (0.1, 1, 8)]
    wanted = [contents(loaded(entry, None, *each)) for each in asked]
    for each in asked[:3]:
        loaded(entry, "first", *each)
    layouts.image(tmp_path / "own" / "scans" / "0.png", colour=(9, 9, 9))
    with monkeypatch.context() as patch:
        patch.setattr(Tree, "__init__", None)
        np.testing.assert_equal([contents(loaded(entry, "first", *each)) for each in asked], wanted)
    assert loaded(entry, "second").fingerprint != wanted[0]["fingerprint"]


def test_a_listing_whose_images_have_left_the_cache_is_made_again(tmp_path, cache):
    entry = layouts.own(tmp_path / "own") | {"name": "csv"}
    wanted = contents(loaded(entry, "run"))
    next(cache.glob("decoded/*/pixels")).unlink()
    np.testing.assert_equal(contents(loaded(entry, "run")), wanted)


@pytest.mark.slow
def test_a_whole_run_walks_its_data_once(tmp_path, cache, monkeypatch):
    walks, make_tree = [], Tree.__init__
    entry = layouts.own(tmp_path / "own") | {"name": "csv"}
    sweep = helpers.small(datasets=entry, bias_ratios="none", seeds=[0, 1, 2])
    sweep["train"] = {"model": "mlp", "image_size": 8, "epochs": 1}
    monkeypatch.setattr(Tree, "__init__", lambda *given: walks.append(make_tree(*given)))
    assert list(helpers.run_bare(sweep, tmp_path / "out").results["status"]) == ["done"] * 3
    assert len(walks) == 1


def left_by_a_run(path, days, size=1000):
    path.mkdir(parents=True)
    (path / "pixels").write_bytes(bytes(size))
    checksums.record(path, private=True)
    use.stamp_of(path).touch()
    for each in (path, use.stamp_of(path)):
        os.utime(each, (time.time() - days * 86_400,) * 2)
    return path


def release_all():
    """As the end of this process would."""
    for held in (use._held, use._held_until_next):
        while held:
            held.popitem()[1].close()


def test_the_command_lists_entries_and_removes_only_its_own_unused_ones(cache, command):
    old = left_by_a_run(cache / "decoded" / f"ham10000-224px-{HASH}", days=40, size=2_000_000)
    unfinished = left_by_a_run(cache / "generated" / f"{HASH}.partial", days=40)
    unstamped = left_by_a_run(cache / "unpacked" / HASH, days=40)
    use.stamp_of(unstamped).unlink()
    recent = left_by_a_run(cache / "decoded" / f"papila-224px-{HASH}", days=3)
    database, users = (left_by_a_run(cache / name, days=40) for name in (f"mlflow/{HASH}", "features/mine"))
    read_again = left_by_a_run(cache / "features" / HASH, days=40)
    cache_entry(cache, "features", HASH, None)
    release_all()

    status, output, _ = command("cache")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert (status, lines[-1]) == (0, f"2.0 MB in {cache}")
    assert "decoded ham10000-224px 40 days ago 1 2.0 MB" in lines
    assert command("cache", "--remove-unused", 30)[1].startswith("Freed 2.0 MB.")
    assert [path.exists() for path in (old, unfinished, unstamped)] == [False] * 3
    assert [path.exists() for path in (recent, database, users, read_again)] == [True] * 4
    assert [command("cache", "--remove-unused", days)[0] for days in (-1, "nan")] == [2, 2]


def test_an_entry_stays_while_a_process_uses_it(cache, command):
    entry = left_by_a_run(cache / "generated" / HASH, days=0)
    code = "import sys, pathlib, ncray.core.cache as cache\n"
    code += f"cache.entry(pathlib.Path(sys.argv[1]), 'generated', '{HASH}', None)\n"
    code += "print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, cache], **pipes) as user:
        user.stdout.readline()
        assert "in use" in command("cache", "--remove-unused", 0)[1]
        assert entry.exists()
        user.kill()
    command("cache", "--remove-unused", 0)
    assert not entry.exists()


def test_the_command_knows_every_kind_of_entry_that_a_dataset_makes(tmp_path, cache, command):
    loaded(layouts.own(tmp_path / "own") | {"name": "csv"}, "run")
    release_all()
    command("cache", "--remove-unused", 0)
    assert [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size] == []


def test_an_entry_that_the_command_would_not_know_is_refused(cache):
    with pytest.raises(ValueError, match="would not know mine"):
        cache_entry(cache, "features", "mine", lambda folder: None)
    assert not cache.exists()


def test_many_parts_of_features_leave_the_images_in_use(cache, command):
    images = cache_entry(cache, "generated", HASH, lambda folder: None)
    parts = [cache_entry(cache, "features", f"{part:032x}", lambda folder: None) for part in range(100)]
    command("cache", "--remove-unused", 0)
    assert [path for path in (images, *parts) if path.exists()] == [images, parts[-1]]


def test_a_run_needs_no_room_for_its_listing(tmp_path, cache):
    entry = layouts.own(tmp_path / "own") | {"name": "csv"}
    wanted = contents(loaded(entry, None))
    (cache / "listings").touch()
    np.testing.assert_equal(contents(loaded(entry, "run")), wanted)


def test_threads_may_hold_one_entry_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: use.hold(tmp_path / "entry", until_next=False), range(2000)))
    assert files.is_locked(use.stamp_of(tmp_path / "entry"))
