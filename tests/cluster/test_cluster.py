"""Real Ray clusters, in namespaces. `tests/remote` has what needs none."""

import contextlib
import json
import re
import shutil
import signal
import sys

import psutil
import pytest

import ncray
from ncray.store.output_folder import OutputFolder
from tests.support import helpers, layouts, sandbox
from tests.support.commands import REPOSITORY, assert_same_history, started, sweep_file, wait_for
from tests.support.helpers import small

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
LONG = small(
    methods="etf_debias",
    seeds=[0, 1],
    train={"epochs": 60, "batch_size": 8},
    resources={"gpus_per_worker": 0},
)
PLUGIN = "from ncray.plugin import Vanilla\nclass Mine(Vanilla):\n    name = 'mine'\n"
ASK_MLFLOW = """
import json, sys, urllib.request
def ask(path, **body):
    request = urllib.request.Request(f"{sys.argv[1]}/api/2.0/mlflow/{path}", json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    return json.load(urllib.request.urlopen(request))
experiments = [each["experiment_id"] for each in ask("experiments/search", max_results=9)["experiments"]]
runs = ask("runs/search", experiment_ids=experiments)["runs"]
tags = [{tag["key"]: tag["value"] for tag in run["data"]["tags"]} | run["info"] for run in runs]
print(json.dumps({each["ncray.trial"]: each["status"] for each in tags if "ncray.trial" in each}))
"""


def test_ray_up_then_the_bare_command_then_ray_down(tmp_path):
    with sandbox.machine(tmp_path / "laptop", "sshd", "ssh", "rsync") as laptop:
        key, home = sandbox.serve_ssh(laptop, tmp_path / "login"), laptop.home
        config = (REPOSITORY / "cluster-lab.yaml").read_text().replace("~/.ssh/ncray", str(key))
        for name, value in {"HEAD": "127.0.0.1", "USER": "root", "SHARED": tmp_path / "shared"}.items():
            config = config.replace(f"EDIT-{name}", str(value))
        (home / "cluster.yaml").write_text(config)
        (home / "mine.py").write_text(PLUGIN)
        sweep = LONG | {"methods": ["mine", "etf_debias"], "seeds": [0], "plugins": ["mine.py"]}
        main = [sys.executable, REPOSITORY / "sweeps" / "main.py", sweep_file(home, sweep)]
        mirror, remote = OutputFolder(home / "runs/sweep"), OutputFolder(tmp_path / "shared/runs/sweep")

        laptop.do("ray", "up", "--yes", "cluster.yaml")
        with started(*main, prefix=laptop.enter, env=laptop.environment) as first:
            wait_for(lambda: remote.ray_log.exists() or first.poll() is not None)
            psutil.Process(first.pid).children()[0].send_signal(signal.SIGINT)
            error = first.communicate()[1]
        assert first.returncode == 130, error
        assert "It can use at most the head and 0 more" in error
        assert f"ncray stop {mirror.path}" in error
        assert "`ray down` is not safe yet" in laptop.ncray("status", mirror.path).stdout
        assert "Asked to stop" in laptop.ncray("stop", mirror.path).stdout
        wait_for(lambda: not remote.is_running())

        assert "attaches again" in laptop.do(*main, "--detach").stderr
        attached = laptop.do(*main)
        assert "Attaching" in attached.stderr
        assert "(n=1)" in attached.stdout
        assert_same_history(mirror.path, ncray.load(remote.path))
        assert mirror.table("results").read_bytes() == remote.table("results").read_bytes()
        assert (list(mirror.path.rglob("*.pt")), len(list(remote.path.rglob("*.pt")))) == ([], 2)
        finished = {trial.key: "FINISHED" for trial in mirror.plan().trials()}
        assert json.loads(laptop.do("python", "-c", ASK_MLFLOW, "http://127.0.0.1:5000").stdout) == finished
        pages = [(folder.path / "report" / "index.html").read_text() for folder in (mirror, remote)]
        assert pages[0].count("<img") == pages[1].count("<img") > 0
        ended = laptop.ncray("status", mirror.path).stdout
        assert f"Its weights are only in the cluster's {remote.path}" in ended
        assert "`ray down` is safe" in ended

        laptop.do("ray", "down", "--yes", "cluster.yaml")
        shutil.rmtree(remote.path)
        refused = laptop.run(*main)
        assert refused.returncode == 2
        assert re.search("`ray up .*cluster.yaml`.*--local", refused.stderr)
        scores = next(line for line in attached.stdout.splitlines() if "(n=1)" in line)
        assert scores in laptop.do("ncray", "report", mirror.path, "--tables-only").stdout
        with started(
            "ui", mirror.path, "--port", 5001, prefix=[*laptop.enter, "ncray"], env=laptop.environment
        ):
            ask = ("python", "-c", ASK_MLFLOW, "http://127.0.0.1:5001")
            assert json.loads(wait_for(lambda: laptop.run(*ask).stdout)) == finished
            laptop.kill()


WATCHED = """
import os, time
import numpy, torch
from ncray.plugin import Dataset, Sample, Vanilla

class Noise(Dataset):
    name = "noise"

    def samples(self):
        assert not torch.distributed.is_initialized(), "other workers would be waiting for this one"
        with open({listings!r}, "a") as listings:
            print(os.environ["NODE"], file=listings)
        pixels = numpy.random.default_rng(0).integers(256, size=(48, 16, 16, 3), dtype=numpy.uint8)
        return [Sample(row, image, row % 2, row // 2 % 2) for row, image in enumerate(pixels)]

class Slow(Vanilla):
    name = "slow"

    def begin_epoch(self, epochs_done):
        time.sleep(5 if os.path.exists({switch!r}) else 0)
"""


def test_ray_up_starts_every_machine_of_a_lab_and_brings_a_lost_one_back(tmp_path):
    (switch := tmp_path / "slow").touch()
    with contextlib.ExitStack() as stack:
        network = sandbox.Network(stack, tmp_path, "sshd", "ssh", "rsync")
        head = network.serve_ssh(network.head)
        doomed, other = (network.serve_ssh(network.add_machine()) for _ in range(2))
        for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN"):  # `ray up` makes its own
            del head.environment[name]
        config = (REPOSITORY / "cluster-lab.yaml").read_text().replace("~/.ssh/ncray", str(network.key))
        for name, value in {"HEAD": network.HEAD, "USER": "root", "SHARED": tmp_path / "shared"}.items():
            config = config.replace(f"EDIT-{name}", str(value))
        config = config.replace("worker_ips: []", "worker_ips: [10.77.0.2, 10.77.0.3]")
        (head.home / "cluster.yaml").write_text(config)
        watched = WATCHED.format(listings=str(tmp_path / "listings"), switch=str(switch))
        (head.home / "watched.py").write_text(watched)
        train = {"model": "resnet34", "image_size": 16, "batch_size": 16}
        sweep = {"plugins": "watched.py", "datasets": "noise", "methods": "slow", "seeds": 0}
        sweep |= {"train": train | {"epochs": 6}, "resources": {"workers": 2}}
        main = [sys.executable, REPOSITORY / "sweeps" / "main.py", sweep_file(head.home, sweep)]
        remote = OutputFolder(tmp_path / "shared/runs/sweep")

        head.do("ray", "up", "--yes", "cluster.yaml")
        with started(*main, prefix=head.enter, env=head.environment) as run:
            wait_for(lambda: list(remote.path.glob("trials/*/checkpoint.pt")) or run.poll(), seconds=800)
            assert run.poll() is None, run.communicate()[1]
            assert [len(node.processes("RayTrainWorker")) for node in (doomed, other)] == [1, 1]
            doomed.kill()
            switch.unlink()
            trial = remote.trial(next(remote.plan().trials()).key)
            first_epoch = trial.history()[0]
            assert trial.result() is None
            network.serve_ssh(network.add_machine("10.77.0.2"))
            error = run.communicate(timeout=900)[1]
        assert run.returncode == 0, error
        assert "up to 3 nodes, with 2 CPUs" in error
        assert trial.history()[0]["timestamp"] == first_epoch["timestamp"]  # it went on from its checkpoint
        # One listing for each cache, and the machine that came back had lost its own.
        listed_on = sorted((tmp_path / "listings").read_text().split())
        assert listed_on == ["10.77.0.1", "10.77.0.2", "10.77.0.2", "10.77.0.3"]
        head.do(*main, "--out", "unbroken")
    assert_same_history(head.home / "runs/sweep", ncray.load(head.home / "unbroken"))


def torch_listeners(node):
    """The addresses on which the node's worker listens, apart from its port in Ray's own range."""
    listed = node.do("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes").stdout
    places = [line.split()[3].rpartition(":") for line in listed.splitlines() if "ray::RayTrain" in line]
    return [address for address, _, port in places if not 10002 <= int(port) <= 19999]


def train_on_two_workers(dist, scratch):
    helpers.train(scratch / "unbroken", dist, **SPLIT)


SPLIT = {"methods": "etf_debias", "train": {"epochs": 40, "batch_size": 32}, "resources": {"workers": 2}}


def test_a_trial_over_two_nodes_outlives_one_of_them(tmp_path):
    with contextlib.ExitStack() as stack:
        network = sandbox.Network(stack, tmp_path, "ss")
        network.start_head()
        head, (doomed, other) = network.head, (network.add_node() for _ in range(2))
        run = ("run", "--address", network.address)

        unshared = head.ncray(*run, sweep_file(tmp_path, small()), "--out", "/run/out")
        assert unshared.returncode == 2
        assert "the output folder /run/out cannot be seen" in unshared.stderr
        (apart := tmp_path / "apart").mkdir()
        other.shell(f"touch /run/lock {apart}/.lock; mount --bind /run/lock {apart}/.lock")  # as on BeeGFS
        unlocked = head.ncray(*run, sweep_file(tmp_path, small()), "--out", apart)
        assert unlocked.returncode == 2
        assert "on the node 10.77.0.3, the run's lock" in unlocked.stderr
        entry = layouts.own(tmp_path / "own") | {"name": "csv"}
        other.shell(f"mount -t tmpfs empty {tmp_path}/own")
        sweep = small(datasets=entry, bias_ratios="none", train={"model": "mlp", "image_size": 8})
        hidden = head.ncray(*run, sweep_file(tmp_path, sweep), "--out", tmp_path / "hidden")
        assert hidden.returncode == 2
        assert "on the node 10.77.0.3, csv is missing" in hidden.stderr
        assert OutputFolder(tmp_path / "hidden").started_keys() == set()
        assert "ended with: on the node 10.77.0.3" in head.ncray("status", tmp_path / "hidden").stdout

        folder, ncray_there = OutputFolder(tmp_path / "out"), [*head.enter, "ncray"]
        arguments = (*run, sweep_file(tmp_path, small(**SPLIT)), "--out", folder.path)
        with started(*arguments, prefix=ncray_there, env=head.environment) as driver:
            wait_for(lambda: list(folder.path.glob("trials/*/checkpoint.pt")) or driver.poll(), seconds=600)
            assert [len(node.processes("RayTrainWorker")) for node in (doomed, other)] == [1, 1]
            meeting = [torch_listeners(node) for node in (doomed, other)]
            assert sorted(map(len, meeting)) == [1, 2]  # Each has gloo's, and one has the store.
            assert list(map(set, meeting)) == [{"10.77.0.2"}, {"10.77.0.3"}]
            doomed.kill()
            trial = folder.trial(next(folder.plan().trials()).key)
            first_epoch = trial.history()[0]
            assert trial.result() is None
            network.add_node()
            error = driver.communicate(timeout=900)[1]
        assert driver.returncode == 0, error
    assert trial.history()[0] == first_epoch  # it went on from its checkpoint
    helpers.on_workers(2, train_on_two_workers, tmp_path)
    assert helpers.numbers(trial) == helpers.numbers(helpers.TrialFolder(tmp_path / "unbroken"))


WITNESS = """
import json, os, pathlib, time
import ray
from ncray.plugin import Vanilla

class Witness(Vanilla):
    '''Notes its GPU, and waits until as many workers as its trials should have at once are there.'''
    name = "witness"

    def begin_epoch(self, epochs_done):
        dist = self.setup.dist
        meeting = pathlib.Path({scratch!r}, f"workers {{dist.world_size}}")
        meeting.mkdir(exist_ok=True)
        (meeting / f"{{self.setup.seed}} {{dist.rank}}").write_text(json.dumps(ray.get_gpu_ids()))
        deadline = time.monotonic() + 200
        while len(list(meeting.iterdir())) < (2 if dist.world_size == 2 else 4):
            assert time.monotonic() < deadline
            time.sleep(0.2)
"""


def test_logical_gpus_on_a_cluster_that_scales_up_from_nothing(tmp_path):
    with sandbox.machine(tmp_path / "head") as head:
        sandbox.start_autoscaling_head(head, {"CPU": 8, "GPU": 2})
        (head.home / "witness.py").write_text(WITNESS.format(scratch=str(tmp_path)))
        blocks = [
            {"seeds": [0], "resources": {"workers": 2, "retries": 0}},
            {"seeds": [1, 2, 3, 4], "resources": {"gpus_per_worker": 0.25, "retries": 0}},
        ]
        changes = {"bias_ratios": "5%", "train": {"epochs": 1}, "plugins": ["witness.py"]}
        blocks[0]["train"] = {"batch_size": 100}
        sweep = sweep_file(head.home, small(methods="witness", blocks=blocks, **changes))
        ended = head.ncray("run", sweep, "--address", "http://127.0.0.1:8265")
    assert ended.returncode == 0, ended.stderr
    assert "up to 2 nodes, with 8 CPUs and 2 GPUs" in ended.stderr
    assert "so the trials compute on CPUs" in ended.stderr

    def gpus(size):
        return sorted(int(*json.loads(path.read_text())) for path in (tmp_path / f"workers {size}").iterdir())

    assert gpus(2) == [0, 1]
    assert gpus(1) in ([0] * 4, [1] * 4)
    assert set(ncray.load(head.home / "runs/sweep").results["status"]) == {"done"}
