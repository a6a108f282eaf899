"""Running the product's parts without Ray."""

import contextlib
import os
import re
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.multiprocessing as mp
import yaml

import ncray
from ncray.config.inputs import InputSettings
from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.launch.predict import save_samples
from ncray.report.document import CannotDraw
from ncray.runner.torch_options import dedicate_to_training
from ncray.runner.worker import run_trial
from ncray.store.output_folder import OutputFolder
from ncray.store.trial_folder import TrialFolder
from ncray.sweep import keys, points, sweep_file
from ncray.sweep.fingerprints import InputCache
from ncray.sweep.planning import make_plan
from ncray.tracking import database
from ncray.training.guessing import guessed_bias
from ncray.training.plugins.loader import load_plugins
from ncray.training.trainer import Trainer, Worker

ALONE = DistributedContext(torch.device("cpu"))
GPU = DistributedContext(torch.device("cuda"))
SMALL = {"datasets": "colored_digits", "methods": "vanilla", "bias_ratios": "5%", "train": {"epochs": 3}}


def small(**changes):
    return sweep_file.merge(SMALL, changes)


def resolve(sweep, *assignments):
    return plan(sweep, "unused", *assignments).cells


def settings(**changes):
    (cell,) = resolve(small(**changes))
    return Settings.model_validate(cell.settings)


def plan(sweep, out="unused", *assignments, root=None, prepare=False):
    read = sweep_file.read(sweep, assignments)
    locations = Locations.choose(root, read.base)
    with load_plugins(read.plugins):
        return make_plan(
            read, points.resolve(read, locations), OutputFolder(out), InputCache(locations, prepare)
        )


def settings_halves(sweep):
    """The first half of each trial's key. Unlike the second half, it can be worked out without the data."""
    planned = plan(sweep)
    cells = [*planned.cells, *(cell for search in planned.searches for cell in search.candidates)]
    found = (keys.trial_keys(cell.identity, cell.trials, fingerprint="").values() for cell in cells)
    return [keys.settings_part(key) for own in found for key in own]


def load(name, root=None, ratio=None, seed=0, side=8, **options):
    dataset = DATASETS.build({"name": name, **options}, Locations.choose(root))
    dataset.check(ratio)
    return dataset.load(ratio, seed, InputSettings(image_size=side))


def data_of(entry, ratio=None, seed=0, root=None):
    """An entry's data, as a sweep would load it."""
    sweep = sweep_file.read({"datasets": entry, "methods": "vanilla"})
    locations = Locations.choose(root)
    chosen = points.resolve(sweep, locations)[0].settings
    return DATASETS.build(chosen.dataset, locations).for_trial(ratio, seed, chosen.train)


def digits(ratio=0.05, seed=0, **options):
    return load("colored_digits", None, ratio, seed, **options)


def pixels(split):
    return torch.from_numpy(split.inputs()[:])


def batch(source, rows, seed=0):
    generators = {purpose: own.manual_seed(seed) for purpose, own in source.new_generators().items()}
    return source.training_batch(rows, generators)


def loop(path=None, data=None, seed=0, dist=ALONE, **changes):
    chosen = settings(**changes)
    if path:
        path.mkdir(exist_ok=True)
    data = sized(data or digits(chosen.bias_ratio, seed), chosen)
    return Trainer(chosen, seed, data, TrialFolder(path), Worker(dist), guessed(chosen, seed, data, dist))


def sized(data, chosen):
    """The data as if it had been loaded under these settings."""
    return replace(data, spec=chosen.train.image_spec) if data.spec.kind == "image" else data


def guessed(chosen, seed, data, dist=ALONE):
    if not chosen.guesser:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        found = guessed_bias(chosen, seed, data, TrialFolder(Path(scratch)), Worker(dist))
        weights = found.weights()
    return found._replace(weights=lambda: weights)


@contextlib.contextmanager
def as_a_worker():
    """A worker rounds denormal numbers to 0. Without that, a long trial here would drift from Ray's."""
    dedicate_to_training(threads=1)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class OneTrial(OutputFolder):
    """A folder that is its one trial's, and holds that trial's guesser."""

    def trial(self, key):
        return TrialFolder(self.path)

    def guesser(self, key):
        return TrialFolder(self.path / "guesser")


@as_a_worker()
def train_sweep(sweep, path, worker):
    (trial,) = plan(sweep, prepare=True).trials()
    run_trial(trial, OneTrial(path), Locations.choose(), worker)
    return TrialFolder(path)


def train(path, dist=ALONE, report=lambda record: None, seed=0, **changes):
    return train_sweep(small(seeds=[seed], **changes), path, worker(dist, on_epoch=report))


def worker(dist=ALONE, **options):
    return Worker(dist, cache=Locations.choose().cache, **options)


def fill(out, sweep, only=lambda trial: True):
    """An output folder as a run leaves it, but for MLflow and the CSV files."""
    folder, planned = OutputFolder(out), plan(sweep, out, prepare=True)
    with folder.locked():
        folder.write_plan(planned)
        for code in sweep_file.read(sweep).plugins:
            code.copy_into(folder.path)
        inputs = InputCache(Locations.choose(), prepare=True)
        save_samples(planned, folder, lambda cell: inputs.data(Settings(**cell.settings)).data)
    with load_plugins(sweep_file.read(sweep).plugins):
        run_trials(filter(only, planned.trials()), folder)
    return folder


@as_a_worker()
def run_trials(trials, folder):
    for trial in trials:
        run_trial(trial, folder, Locations.choose(), worker())


def run(sweep, out):
    """A whole run, for tests in which it does not matter what runs the trials."""
    return ncray.run(sweep, out, in_process=True)


def without_figures():
    """For whole runs whose tests look at no figure. Drawing would take most of their time."""
    return mock.patch("ncray.report.writing.render", side_effect=CannotDraw("this test draws none"))


def without_report():
    return mock.patch("ncray.launch.launch.write_report")


def without_mlflow():
    return mock.patch("ncray.tracking.tracker.has_mlflow", return_value=False)


@contextlib.contextmanager
def bare():
    """Without a report and MLflow, which would take most of a short run's time."""
    with without_report(), without_mlflow():
        yield


@contextlib.contextmanager
def tables_only():
    """With a report that has no figures, and without MLflow."""
    with without_figures(), without_mlflow():
        yield


def run_with_tables(sweep, out):
    with tables_only():
        return run(sweep, out)


def run_bare(sweep, out):
    with bare():
        return run(sweep, out)


def example(page, language):
    """The first block of code in this language on a page of the how-to."""
    text = (Path(__file__).parents[2] / "docs" / "how-to" / f"{page}.md").read_text(encoding="utf-8")
    return re.search(f"```{language}\n(.*?)```", text, re.S)[1]


def run_example(page, folder, out="out", **changes):
    """Run a how-to's sweep on the files in `folder`, with its tables, and return its results."""
    sweep = sweep_file.merge(yaml.safe_load(example(page, "yaml")), changes)
    (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    return run_with_tables(folder / "sweep.yaml", folder / out).results


def numbers(folder):
    """Each epoch's metrics, but for its timings."""
    rows = (record["metrics"] for record in folder.history())
    return [{name: value for name, value in row.items() if not name.startswith("time/")} for row in rows]


def outcome(folder):
    """Its result, but for the history's checksum, which covers timings."""
    return folder.result().model_dump(exclude={"history_checksum"})


def weights(folder):
    return torch.load(folder.weights, weights_only=True)["weights"]


class Interrupted(Exception):
    pass


def train_until(epoch, path, **changes):
    def report(record):
        if record["epoch"] == epoch:
            raise Interrupted

    with contextlib.suppress(Interrupted):
        train(path, report=report, **changes)
        raise AssertionError(f"the trial ended before epoch {epoch}")
    return TrialFolder(path)


@contextlib.contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


# These tests stay on one pytest worker, so that only one starts the server below.
several_workers = pytest.mark.xdist_group("several workers")


def on_workers(size, function, scratch):
    """Call `function(dist, scratch)` in `size` processes joined by gloo."""
    # Forking from a server that has imported these saves several seconds for each worker.
    mp.set_forkserver_preload([__name__, "torch._dynamo", "sklearn.datasets", "sklearn.linear_model"])
    # A group can leave its file behind, and the next would read the addresses of dead workers from it.
    with tempfile.TemporaryDirectory() as fresh:
        meeting = Path(fresh, "meeting").as_uri()
        mp.start_processes(_worker, (size, meeting, function, scratch), size, start_method="forkserver")


def _worker(rank, size, meeting, function, scratch):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", meeting, timedelta(minutes=2), world_size=size, rank=rank)
    function(DistributedContext.of_process_group(torch.device("cpu")), scratch)
    torch.distributed.destroy_process_group()


def mlflow_runs(folder):
    sweep_id = folder.plan().id
    client = database.connect(folder, sweep_id)
    experiments = client.search_experiments(filter_string=f"tags.`ncray.sweep` = '{sweep_id}'")
    runs = client.search_runs([experiment.experiment_id for experiment in experiments])
    return client, [run for run in runs if "ncray.trial" in run.data.tags]


def curve(client, run, name):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name))
