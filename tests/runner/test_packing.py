import pytest
import torch

from ncray.launch.announce import cpu_lines, gpu_lines
from ncray.runner.placement.packing import by_resources
from ncray.runner.placement.resources import ClusterResources, Node
from tests.support import helpers
from tests.support.commands import sweep_file

MANY = {"seeds": list(range(24))}
RESNET20 = {"model": "resnet20", "image_size": 32, "batch_size": 256}
RESNET34 = {"model": "resnet34", "image_size": 224, "batch_size": 32}


def grouped(changes, nodes=((16, 1),), gigabytes=80, in_process=False):
    cluster = ClusterResources([Node(*node) for node in nodes], gpu_memory=gigabytes * 2**30)
    return by_resources(list(helpers.plan(helpers.small(**changes)).trials()), cluster, in_process), cluster


@pytest.mark.parametrize(
    ("changes", "machine", "sharers", "at_once"),
    [
        (MANY, {}, 8, 8),
        (MANY, {"nodes": [(6, 2)]}, 3, 6),
        (MANY, {"nodes": [(2, 0), (4, 1), (32, 1)]}, 4, 8),
        (MANY, {"gigabytes": 4}, 2, 2),
        (MANY, {"gigabytes": 1}, 1, 1),
        (MANY, {"in_process": True}, 1, 1),
        (MANY, {"nodes": [(16, 0)]}, 0, 16),
        ({"seeds": [0, 1, 2, 3]}, {"nodes": [(32, 2)]}, 2, 4),
        (MANY | {"resources": {"cpus_per_worker": 4}}, {}, 4, 4),
        (MANY | {"resources": {"gpus_per_worker": 1}}, {}, 1, 1),
        (MANY | {"resources": {"gpus_per_worker": 0.5}}, {}, 2, 2),
        (MANY | {"resources": {"workers": 2}}, {"nodes": [(16, 2)]}, 1, 1),
        (MANY | {"train": RESNET20}, {"gigabytes": 15}, 5, 5),
        (MANY | {"train": RESNET34}, {}, 1, 1),
        (
            MANY | {"train": RESNET34 | {"model": {"name": "resnet34", "freeze": True}}},
            {"gigabytes": 15},
            5,
            5,
        ),
        (MANY | {"methods": {"name": "selecmix", "auxiliary_model": "resnet34"}}, {"gigabytes": 15}, 3, 3),
    ],
)
def test_trials_share_a_gpu_as_far_as_its_memory_and_cores_allow(changes, machine, sharers, at_once):
    (resources,), cluster = grouped(changes, **machine)
    assert (resources.sharers, resources.trials_at_once(cluster)) == (sharers, at_once)


def test_ray_fits_exactly_the_planned_number_on_a_gpu():
    (resources,), _ = grouped({})
    for sharers in range(1, 65):
        share = resources.shared_by(sharers)
        assert share.sharers == 10_000 // round(share.gpus_per_worker * 10_000) == sharers


def test_the_plan_says_how_many_share_and_points_to_bf16():
    blocks = [MANY, {"train": RESNET34}, {"train": RESNET20 | {"precision": "bf16"}}]
    sharing, hint = gpu_lines(*grouped({"blocks": blocks}))
    assert sharing == "On GPUs: 25 trials, 8 at once on each GPU; 1 trial, a whole GPU for each worker"
    assert "trains resnet34 faster with `precision: bf16`" in hint
    assert list(gpu_lines(*grouped({"blocks": blocks}, nodes=[(16, 0)]))) == []


def test_the_plan_says_when_gpus_stay_idle():
    (note,) = gpu_lines(*grouped({"resources": {"workers": 2}}))
    assert "train on CPUs" in note


def test_the_plan_says_when_gpus_stay_idle_beside_a_search(tmp_path, monkeypatch, command):
    monkeypatch.setattr(ClusterResources, "local", lambda: ClusterResources([Node(16, 1)]))
    search = {"train": {"lr": {"loguniform": [1e-4, 1e-2]}}, "search": {"samples": 4}}
    sweep = helpers.small(blocks=[search, {"methods": "lff", "resources": {"workers": 2}}])
    _, _, errors = command("run", sweep_file(tmp_path, sweep), "--dry-run")
    assert "On GPUs: 4 trials, 4 at once on each GPU" in errors
    assert errors.count("train on CPUs") == 1


def test_the_estimate_counts_every_sharers_copy_of_the_splits():
    trials = list(helpers.plan(helpers.small(**MANY)).trials())
    trials[0].cell.samples["train"] = 2**31 // (3 * 8 * 8)
    (resources,) = by_resources(trials, ClusterResources([Node(16, 1)], gpu_memory=15 * 2**30))
    assert resources.sharers == 4


@pytest.mark.parametrize("trials", range(1, 34))
def test_trials_are_spread_evenly_over_all_gpus(trials):
    """Ray puts each trial on the fullest GPU that still has room for it."""
    (resources,), _ = grouped({"seeds": list(range(trials))}, nodes=[(48, 4)])
    shares = [[] for _ in range(4)]
    for own in resources.spread(trials, 4)[:32]:
        max((each for each in shares if sum(each) + own.gpus_per_worker <= 1), key=sum).append(
            own.gpus_per_worker
        )
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(
    ("train", "has_bf16", "notes"),
    [({}, True, 1), ({}, False, 0), ({"epochs": 3}, True, 0), ({"precision": "bf16"}, True, 0)],
)
def test_a_long_sweep_on_a_processor_with_bf16_is_told_of_it(monkeypatch, train, has_bf16, notes):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    groups, cluster = grouped(MANY | {"train": RESNET20 | {"epochs": 200} | train}, nodes=[(16, 0)])
    assert len(list(cpu_lines(groups, cluster))) == notes
