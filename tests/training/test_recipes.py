"""AdamW, clipping, the cosine schedule and the average of the weights, in whole trials."""

import copy
import math

import pytest
import torch
from torch.optim import lr_scheduler
from torch.optim.swa_utils import update_bn

from ncray import InputError
from ncray.core.seeds import derive_seed
from ncray.store.trial_folder import TrialFolder
from tests.support import helpers
from tests.support.helpers import numbers, train, weights
from tests.support.variants import MODERN, VARIANTS

COSINE = {"name": "cosine", "warmup": 2}


def plain_batches(method, epoch):
    setup = method.setup
    order = torch.randperm(
        len(setup.train), generator=torch.Generator().manual_seed(derive_seed(0, "order", epoch))
    )
    return [
        (setup.train.inputs(rows), setup.train.labels[rows])
        for rows in order.split(setup.settings.batch_size)
    ]


def plain_steps(network, optimizer, batches, clip=math.inf):
    for images, labels in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network.predict(images), labels).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), clip)
        optimizer.step()
        yield


def rates(folder):
    return [row["train/lr"] for row in numbers(folder)]


@helpers.float64()
def test_adamw_with_clipping_warm_up_and_cosine_equals_a_plain_loop(tmp_path):
    recipe = {
        "optimizer": "adamw",
        "lr": 0.01,
        "weight_decay": 0.3,
        "clip": 0.2,
        "schedule": COSINE,
        "epochs": 6,
    }
    loop = helpers.loop(tmp_path, train=recipe, select="last")
    network, wanted = copy.deepcopy(loop.method.network), []
    optimizer = torch.optim.AdamW(network.parameters(), 0.01, weight_decay=0.3)
    parts = [
        lr_scheduler.LinearLR(optimizer, 1 / 3, total_iters=2),
        lr_scheduler.CosineAnnealingLR(optimizer, 4),
    ]
    scheduler = lr_scheduler.SequentialLR(optimizer, parts, [2])
    for epoch in range(1, 7):
        wanted += scheduler.get_last_lr()
        list(plain_steps(network, optimizer, plain_batches(loop.method, epoch), clip=0.2))
        scheduler.step()
    loop.run()
    assert rates(loop.folder) == pytest.approx(wanted, rel=1e-12)
    torch.testing.assert_close(loop.method.network.state_dict(), network.state_dict(), rtol=0, atol=1e-9)


def test_each_training_has_its_own_cosine_and_disents_cuts_multiply_it(tmp_path):
    recipe = {"lr": 0.01, "epochs": 4, "schedule": COSINE, "batch_size": 1100}
    jtt = train(tmp_path / "jtt", methods={"name": "jtt", "first_share": 0.75, "copies": 0}, train=recipe)
    assert [100 * rate for rate in rates(jtt)] == pytest.approx([1 / 2, 1, 1 / 2, 1 / 3, 2 / 3, 1, 1 / 2])
    disent = train(tmp_path / "disent", methods={"name": "disent", "swap_after": 0.25}, train=recipe)
    assert [100 * rate for rate in rates(disent)] == pytest.approx([1 / 3, 2 / 3, 1 / 2, 1 / 8])
    members = train(tmp_path / "members", methods=VARIANTS["lff_be"] | {"members": 3}, train=recipe)
    assert rates(members)[:3] == [0.005] * 3


def test_a_warm_up_must_end():
    with pytest.raises(InputError, match="a warmup of 3 needs more than 3 epochs"):
        helpers.settings(train={"schedule": {"name": "cosine", "warmup": 3}})


@helpers.float64()
def test_the_average_and_its_statistics_equal_a_plain_loops(tmp_path):
    recipe = {
        "model": "resnet20",
        "image_size": 4,
        "optimizer": "sgd",
        "epochs": 2,
        "batch_size": 20,
        "average": 0.7,
    }
    data = helpers.digits()
    data.splits.update({name: split.subset(torch.arange(60).numpy()) for name, split in data.splits.items()})
    loop = helpers.loop(tmp_path, data, train=recipe | {"weight_decay": 0}, select="last")
    network, visited = copy.deepcopy(loop.method.network), []
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, 0.9)
    for epoch in (1, 2):
        for _ in plain_steps(network, optimizer, batches := plain_batches(loop.method, epoch)):
            visited.append(torch.cat([each.detach().flatten() for each in network.parameters()]))
    shares = 0.7 ** torch.arange(5.0, -1, -1)
    torch.nn.utils.vector_to_parameters(shares @ torch.stack(visited) / shares.sum(), network.parameters())
    update_bn(batches, network.encoder)
    loop.run()
    kept = weights(loop.folder)
    for name, wanted in network.state_dict().items():
        if wanted.is_floating_point():
            torch.testing.assert_close(kept[f"network.{name}"], wanted)


def test_the_average_changes_the_scores_and_not_the_training(tmp_path):
    changes = {"methods": VARIANTS["disent"]}
    plain, averaged = (
        numbers(train(tmp_path / str(d), train={"average": d}, **changes)) for d in (None, 0.9)
    )
    for one, other in zip(plain, averaged, strict=True):
        assert one["train/objective"] == other["train/objective"]
        assert one["test/loss"] != other["test/loss"]


def test_each_setting_changes_the_key_and_the_outcome(tmp_path):
    augments = ({"augment": {name: True}} for name in ("resized_crop", "color_jitter", "grey", "blur"))
    others = [{"optimizer": "adamw"}, {"clip": 0.01}, {"schedule": "cosine"}, {"average": 0.5}, {}]
    others += [{"schedule": {"name": "cosine", "warmup": 1}}, {"model": {"name": "mlp", "freeze": True}}]
    others.append({"normalize": {"mean": [0.5] * 3, "std": [0.5] * 3}})
    recipes = [{"epochs": 2} | own for own in (*augments, *others)]
    keys = {helpers.resolve(helpers.small(train=recipe))[0].trials[0] for recipe in recipes}
    losses = {numbers(train(tmp_path / str(n), train=own))[-1]["val/loss"] for n, own in enumerate(recipes)}
    assert len(keys) == len(losses) == len(recipes)


def test_recipe_settings_can_be_swept_and_searched():
    swept = {
        "clip": [None, 1],
        "average": [None, 0.9],
        "augment": {"color_jitter": [False, 0.4, {"hue": [0.1, 0.2]}]},
    }
    assert len({cell.trials[0] for cell in helpers.resolve(helpers.small(train=swept))}) == 16
    share = {"uniform": [0.1, 0.5]}
    augment = {"resized_crop": share, "grey": share, "blur": share, "color_jitter": {"hue": share}}
    schedule = {"name": "cosine", "warmup": {"choice": [0, 1]}}
    recipe = {"clip": share, "average": share, "augment": augment, "schedule": schedule}
    recipe["optimizer"] = {"choice": ["adamw", "sgd"]}
    (search,) = helpers.plan(helpers.small(train=recipe, search={"samples": 6})).searches
    assert all(cell.flat_identity == search.candidates[0].flat_identity for cell in search.candidates)
    for name in search.candidates[0].drawn:
        assert len({cell.drawn[name] for cell in search.candidates}) > 1


FOR_WORKERS = {
    "modern": {"methods": "selecmix", "train": MODERN},
    "frozen": {"train": {"model": {"name": "resnet20", "freeze": True}, "image_size": 4, "batch_size": 157}},
}


@helpers.float64()
def train_both(dist, scratch):
    for name, changes in FOR_WORKERS.items():
        train(scratch / name, dist, **changes)


@pytest.mark.slow
@helpers.several_workers
def test_three_workers_give_the_numbers_of_one(tmp_path):
    helpers.on_workers(3, train_both, tmp_path)
    train_both(helpers.ALONE, tmp_path / "alone")
    for name in FOR_WORKERS:
        several, alone = TrialFolder(tmp_path / name), TrialFolder(tmp_path / "alone" / name)
        assert several.result().workers == 3
        torch.testing.assert_close(weights(several), weights(alone), rtol=1e-7, atol=1e-9)
