"""A real full disk: a small tmpfs, in a namespace of its own."""

import os

import pytest

from tests.support import helpers, sandbox
from tests.support.commands import sweep_file
from tests.support.helpers import small


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["--in-process", pytest.param("--local", marks=pytest.mark.cluster)])
def test_a_full_disk_ends_the_run_clearly_and_spares_finished_trials(tmp_path, runner):
    sweep = small(seeds=[0, 1])
    before = helpers.fill(tmp_path / "before", sweep, lambda trial: trial.seed == 0)
    wide = sweep | {"blocks": [{"seeds": [0]}, {"train": {"model": {"widths": [1500, 1500]}}}]}
    with sandbox.machine(tmp_path / "home") as host:
        host.shell(f"mkdir /run/s; mount -t tmpfs -o size=6m small /run/s; cp -r {before.path} /run/s/out")
        ended = host.ncray("run", sweep_file(tmp_path, wide), "--out", "/run/s/out", runner)
        host.shell(f"cp -r /run/s/out {tmp_path}/after")
    assert ended.returncode == 1
    assert "the disk that holds /run/s/out is full" in ended.stderr.splitlines()[-1]
    assert "Traceback" not in ended.stderr
    (key,) = before.started_keys()
    for name in os.listdir(before.trial(key).path):  # noqa: PTH208
        assert (tmp_path / "after/trials" / key / name).read_bytes() == (
            before.trial(key).path / name
        ).read_bytes()
