import functools
import gc
import http.server
import os
import threading
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import threadpoolctl
import torch

from tests.support.simulated_gpu import simulated_gpu

# Before any test imports MLflow.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Two tests run at once, and a library's idle threads would spin on the other's core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpoolctl.threadpool_limits(1, user_api="blas")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no pytest worker is left alone with one at the end."""
    items.sort(
        key=lambda item: [not item.get_closest_marker(name) for name in ("cluster", "ray", "xdist_group")]
    )
    # The collector would otherwise scan torch's and the tests' million objects again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No test may reach the user's cache, data, MLflow server or, through cluster.yaml, cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCRAY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.chdir(tmp_path_factory.mktemp("current"))
        patch.setenv("RAY_worker_niceness", "0")  # or a test that runs beside them starves Ray's workers
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("NCRAY_DATA", raising=False)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield


@pytest.fixture(autouse=True)
def downloads_stay_on_loopback(monkeypatch):
    """A default recipe may name weights to download, which a test could ask for by accident."""
    urlopen = urllib.request.urlopen

    def checked(url, *arguments, **options):
        host = urlsplit(getattr(url, "full_url", url)).hostname
        if host not in (None, "127.0.0.1", "localhost"):
            pytest.fail(f"a test tried to download from {host}")
        return urlopen(url, *arguments, **options)

    monkeypatch.setattr(urllib.request, "urlopen", checked)


@pytest.fixture(scope="session")
def real_data():
    root = Path(os.environ.get("NCRAY_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not (root / "mnist").is_dir():
        pytest.skip("needs real data: set NCRAY_TEST_DATA, as docs/development.md says")
    return root


@pytest.fixture
def command(capsys, request):
    """Run `ncray` in this process. Gives its exit status, standard output and standard error.

    A test that fails shows each command with all that it printed.
    """
    from ncray.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        status, (output, error) = ended.value.code, capsys.readouterr()
        shown = f"$ ncray {' '.join(map(str, arguments))}\n{error}{output}[exit status {status}]"
        request.node.add_report_section("call", "command", shown)
        return status, output, error

    return run


@pytest.fixture
def web(tmp_path):
    """A folder, and the loopback address that serves it."""
    served = tmp_path / "served"
    served.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield served, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one."""
    monkeypatch.setenv("NCRAY_CACHE", str(tmp_path / ".cache"))
    return tmp_path / ".cache"


@pytest.fixture
def simulated():
    """A simulated GPU, even where there is a real one."""
    with simulated_gpu() as device:
        yield device
