import subprocess
import sys

import pytest

from tests.support import helpers


def test_list(command):
    status, output, _ = command("list")
    assert status == 0
    for word in ("colored_mnist", "etf_debias", "alpha: 0.8", "small_stem", "published", "quickstart"):
        assert word in output


@pytest.mark.parametrize(("arguments", "needed"), [(["--help"], set()), (["status", "."], {"pandas"})])
def test_help_and_status_load_nothing_heavy(tmp_path, arguments, needed):
    helpers.fill(tmp_path, helpers.small())
    command = [sys.executable, "-X", "importtime", "-m", "ncray", *arguments]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded & {"torch", "ray", "mlflow", "pandas", "matplotlib"} == needed


def test_windows_gets_one_line():
    code = "import sys; sys.platform = 'win32'; import ncray"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.returncode == 1, ended.stderr
    assert ended.stderr.count("\n") == 1
    assert "WSL" in ended.stderr
