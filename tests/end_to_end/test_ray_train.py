"""A search under Ray Train, whose trials must free their workers however they end."""

import pytest
import torch

import ncray
from ncray.store.output_folder import OutputFolder
from tests.end_to_end.test_ray import TWO_WORKERS
from tests.support import helpers
from tests.support.commands import trials_by_block

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.ray, pytest.mark.xdist_group("Ray Train")]
UNEVEN = {"model": "mlp", "epochs": 6, "batch_size": 157}
# With this seed the search draws the rate that learns first, and then the one that does not.
STRONG_THEN_WEAK = {"samples": 2, "grace": 1, "reduction": 2, "seed": 3}
WINNER = {"methods": "etf_debias", "early_stopping": {"patience": 99}, "keep": "stages"}
BLOCKS = {
    "two workers": WINNER
    | {
        "train": UNEVEN | {"lr": {"choice": [1e-3, 1e-9]}},
        "search": STRONG_THEN_WEAK,
        "guesser": True,
        "resources": TWO_WORKERS,
    },
    "after": {"train": {"lr": {"choice": [0.1, 0.01]}}, "search": {"samples": 2}},
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The output folder, and the trial folders of each block."""
    sweep = helpers.small(blocks=[{"name": name} | block for name, block in BLOCKS.items()])
    folder = OutputFolder(tmp_path_factory.mktemp("ray") / "out")

    # Ray Train is slow to start a trial, so the strong candidate is trained here.
    strong, _ = helpers.plan(sweep).searches[0].trials()
    assert strong.cell.drawn == {"train.lr": 1e-3}
    helpers.run_trials([strong], folder)
    # The winner's trial saves its weights, and then fails to save those of the other stage.
    (winner,) = helpers.plan(helpers.small(**WINNER, train=UNEVEN)).trials()
    folder.trial(winner.key).stop_weights.mkdir(parents=True)

    with helpers.bare():
        ncray.run(sweep, out=folder.path)
    return folder, trials_by_block(folder, BLOCKS)


def test_a_pruned_candidate_of_two_workers_frees_them_for_the_next_trial(ran):
    folder = ran[0]
    _, weak, after, *_ = (folder.trial(trial.key) for trial in folder.plan().candidates())
    assert (weak.result().stop_reason, weak.result().workers) == ("pruned", 2)
    assert len(weak.history()) < 6
    assert weak.history()[-1]["timestamp"] < after.history()[0]["timestamp"]


def test_ray_train_gives_the_weights_of_one_worker_and_the_sweep_goes_on_after_its_failure(ran, tmp_path):
    (winner,), (after, *_) = ran[1]["two workers"], ran[1]["after"]
    alone = helpers.train(tmp_path, **WINNER, train=UNEVEN)
    torch.testing.assert_close(helpers.weights(winner), helpers.weights(alone), rtol=1e-4, atol=1e-5)
    assert winner.result().reason.startswith("IsADirectoryError")
    assert winner.history()[-1]["timestamp"] < after.history()[0]["timestamp"]
