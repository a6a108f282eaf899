import pytest

from ncray.runner.placement.resources import ClusterResources, Node, TrialResources
from tests.support import helpers


@pytest.mark.parametrize(
    ("resources", "nodes", "gpus", "at_once"),
    [
        ({}, [(8, 0)], 0, 8),
        ({}, [(8, 1)], 1, 1),
        ({"workers": 2}, [(8, 1)], 0, 4),
        ({"workers": 2}, [(8, 5)], 1, 2),
        ({"workers": 3}, [(2, 0)], 0, 0),
        ({"gpus_per_worker": 1}, [(8, 0)], 1, 0),
        ({"gpus_per_worker": 0.4}, [(8, 3)], 0.4, 6),
        ({"workers": 2}, [(0, 0), (8, 1), (8, 1)], 1, 1),
        ({"cpus_per_worker": 4}, [(3, 0), (3, 0)], 0, 0),
    ],
)
def test_capacity(resources, nodes, gpus, at_once):
    pool = ClusterResources([Node(*sizes) for sizes in nodes])
    needs = TrialResources.of(helpers.settings(resources=resources).resources.model_dump(), pool)
    assert (needs.gpus_per_worker, needs.trials_at_once(pool)) == (gpus, at_once)


def test_slurm_grants_the_cpus_even_where_it_does_not_confine_the_job(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    for granted, cpus in (("4", 4), ("128", 64)):
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", granted)
        assert ClusterResources.local().total.cpus == cpus
