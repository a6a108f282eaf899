"""What a worker of Ray Train prepares before it joins the others."""

import pytest

from ncray.core.locations import Locations
from ncray.runner import worker
from ncray.runner.placement.packing import by_resources
from ncray.runner.placement.resources import ClusterResources
from ncray.runner.specs import make_experiment
from ncray.store.output_folder import OutputFolder
from tests.plugin.support import method, saved
from tests.plugin.test_datasets import ARRAYS
from tests.support import helpers

TRAIN = {"model": "mlp", "image_size": 8, "epochs": 1}
PLUGINS = {
    "dataset": (ARRAYS, {"datasets": "mine", "methods": "vanilla", "train": TRAIN}),
    "method": (method(""), helpers.small(methods="mine", train=TRAIN)),
}


@pytest.mark.parametrize("kind", PLUGINS)
def test_filling_the_cache_imports_a_plugin_only_for_its_data(tmp_path, kind):
    (code, sweep), imported = PLUGINS[kind], tmp_path / "imported"
    plugin = saved(tmp_path, f"{code}\nopen({str(imported)!r}, 'w').close()")
    folder, cluster = OutputFolder(tmp_path / "out"), ClusterResources.local()
    helpers.run_bare(sweep | {"plugins": plugin}, folder.path)
    groups = by_resources(list(folder.plan().trials()), cluster)
    spec, *_ = make_experiment(folder.plan(), groups, cluster, folder, Locations.choose()).specs
    imported.unlink()

    worker.fill_cache(spec)
    assert imported.exists() == (kind == "dataset")
