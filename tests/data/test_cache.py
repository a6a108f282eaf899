"""Sharing the cache among a run's processes, and `ncray cache`."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import numpy as np
import pytest

from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.sources import cache as cache_entries
from ncray.data.sources import cache_use
from ncray.data.sources.download import fetch
from ncray.data.sources.tree import Tree
from tests.support import helpers, layouts

HASH = "0123456789abcdef01234567"


def test_workers_that_ask_together_download_once(web, cache, capsys):
    served, url = web
    (served / "archive").write_text("content")

    def ask(_):
        return fetch(f"{url}archive", cache / "archive", lambda path: time.sleep(0.2), "", True).read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == ["content"] * 4
    assert capsys.readouterr().err.count('"GET /archive') == 1


def loaded(entry, run, ratio=None, seed=0, side=8):
    return DATASETS.build(entry, replace(Locations.choose(), run=run)).load(ratio, seed, side)


def contents(data):
    splits = {
        name: [split.labels, split.groups, split.clean_labels, split.images()[:], asdict(split.who())]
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
    cache_entries.made(path, lambda folder: (folder / "pixels").write_bytes(bytes(size)))
    with cache_use.using(path):
        for each in (path, cache_use.stamp_of(path)):
            os.utime(each, (time.time() - days * 86_400,) * 2)
    return path


def test_the_command_lists_entries_and_removes_only_its_own_unused_ones(cache, command):
    old = left_by_a_run(cache / "decoded" / f"ham10000-224px-{HASH}", days=40, size=2_000_000)
    unfinished = left_by_a_run(cache / "generated" / f"{HASH}.partial", days=40)
    unstamped = left_by_a_run(cache / "unpacked" / HASH, days=40)
    cache_use.stamp_of(unstamped).unlink()
    recent = left_by_a_run(cache / "decoded" / f"papila-224px-{HASH}", days=3)
    database, users = (left_by_a_run(cache / name, days=40) for name in (f"mlflow/{HASH}", "features/mine"))
    read_again = left_by_a_run(cache / "features" / HASH, days=40)
    with cache_use.using(read_again):
        pass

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
    code = "import sys, pathlib, ncray.data.sources.cache as cache\n"
    code += "cache.ensure(pathlib.Path(sys.argv[1]), None); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, entry], **pipes) as user:
        user.stdout.readline()
        assert "in use" in command("cache", "--remove-unused", 0)[1]
        assert entry.exists()
        user.kill()
    command("cache", "--remove-unused", 0)
    assert not entry.exists()


def test_the_command_knows_every_kind_of_entry_that_a_dataset_makes(tmp_path, cache, command, monkeypatch):
    monkeypatch.setattr(cache_use, "_kept", {})
    loaded(layouts.own(tmp_path / "own") | {"name": "csv"}, "run")
    for held in cache_use._kept.values():
        held.close()
    command("cache", "--remove-unused", 0)
    assert [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size] == []
