"""Kill a cluster's workers, nodes and driver at random moments, and compare its sweeps with unbroken ones.

python -m tests.cluster.soak [--blows 100] [--seed 0]
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import ncray
from ncray.store.output_folder import OutputFolder
from tests.support import sandbox
from tests.support.commands import assert_mlflow_mirrors, assert_same_history, sweep_file, wait_for
from tests.support.helpers import small

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
# The sweep must outlast the blows. Sleeping makes it long, and costs the unbroken run nothing.
SLOWED = """
import os, time
from ncray.plugin import {base}

class Slowed(PARENT):
    name = "slowed"

    def begin_epoch(self, epochs_done):
        super().begin_epoch(epochs_done)
        time.sleep(1 if os.path.exists({switch!r}) else 0)
""".replace("PARENT", "{base}")


class Soak:
    def __init__(self, network, draw):
        self.network, self.draw, self.dealt = network, draw, Counter()
        self.nodes = [network.add_node() for _ in range(2)]

    def start(self, sweep, out):
        head = self.network.head
        command = [*head.enter, sys.executable, "-m", "ncray", "run", sweep, "--out", out]
        with (out.parent / "log").open("a") as log:
            return subprocess.Popen(
                [*command, "--address", self.network.address], env=head.environment, stdout=log, stderr=log
            )

    def workers(self):
        def trains(process):
            with contextlib.suppress(psutil.Error):
                paths = [file.path for file in process.open_files()]
                return "RayTrainWorker" in process.cmdline()[0] or any("/trials/" in path for path in paths)

        return [process for node in self.nodes for process in node.processes("ray::") if trains(process)]

    def run(self, sweep, folder, blows):
        run, goal, finished = self.start(sweep, folder.path), self.dealt.total() + blows, {}
        while self.dealt.total() < goal:
            if self.draw.random() < 0.9:  # The other blows fall while things are still starting.
                epochs = epochs_in(folder)
                wait_for(lambda: epochs_in(folder) != epochs or run.poll() is not None, seconds=600)  # noqa: B023
            time.sleep(self.draw.uniform(0, 4))
            assert run.poll() is None, f"the run ended with status {run.returncode}, before its next blow"
            finished = results_in(folder) | finished
            if self.strike(run) == "driver":
                run.wait(120)
                run = self.start(sweep, folder.path)
        (sweep.parent / "slow").unlink()
        assert run.wait(1800) == 0
        assert finished.items() <= results_in(folder).items(), "a finished trial was trained again"

    def drivers(self, run):
        """They descend from the command, which entered the head from outside."""
        command, modules = psutil.Process(run.pid), ("ncray.remote.job", "ncray.runner.ray.driver")
        return [process for module in modules for process in sandbox.descendants(command, module)]

    def strike(self, run):
        kind, number = (
            self.draw.choices(["worker", "node", "driver"], [5, 2, 3])[0],
            self.draw.choice(SIGNALS),
        )
        node = self.draw.choice(self.nodes)
        victims = {
            "worker": self.workers(),
            "node": node.processes("raylet/raylet"),
            "driver": self.drivers(run),
        }[kind]
        try:
            self.draw.choice(victims).send_signal(number)
        except (IndexError, psutil.NoSuchProcess):
            return None
        self.dealt[kind, number.name] += 1
        print(f"{time.strftime('%T')} {self.dealt.total()}: {number.name} to a {kind}", flush=True)
        if kind == "node":
            time.sleep(0 if number == signal.SIGKILL else 2)
            node.kill()
            self.nodes[self.nodes.index(node)] = self.network.add_node()
        return kind


def epochs_in(folder):
    return sum(len(folder.trial(key).history()) for key in folder.started_keys())


def results_in(folder):
    done = (key for key in folder.started_keys() if folder.trial(key).is_done())
    return {key: folder.trial(key).result_file.stat().st_mtime_ns for key in done}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blows", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="soak"))
    print(f"The logs and output folders are in {scratch}", flush=True)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under `nohup`, every victim would inherit it as ignored.
    on_two = arguments.blows // 5  # Ray Train is slow to start again, so its sweep gets fewer.
    with contextlib.ExitStack() as stack:
        network = sandbox.Network(stack, scratch)
        network.start_head()
        soak = Soak(network, random.Random(arguments.seed))
        for workers, blows in ((1, arguments.blows - on_two), (2, on_two)):
            (here := scratch / f"workers-{workers}").mkdir()
            (here / "slow").touch()
            (here / "slowed.py").write_text(SLOWED.format(base="Vanilla", switch=str(here / "slow")))
            sweep = small(plugins="slowed.py", methods="slowed", seeds=list(range(2 + blows // 6)))
            sweep |= {"train": {"epochs": 100}, "resources": {"workers": workers, "retries": blows}}
            folder = OutputFolder(here / "soaked")
            soak.run(sweep_file(here, sweep), folder, blows)
            assert soak.start(here / "sweep.yaml", here / "unbroken").wait() == 0
            assert_same_history(folder.path, ncray.load(here / "unbroken"))
            assert_mlflow_mirrors(folder)
            print(f"All {epochs_in(folder)} epochs equal the unbroken sweep's, and MLflow has each once.")
    print(f"Dealt: {sorted(soak.dealt.items())}")
    assert {kind for kind, _ in soak.dealt} == {"worker", "node", "driver"}, "one kind was never struck"


if __name__ == "__main__":
    main()
