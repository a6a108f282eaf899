"""Edits that train nothing, and the samples that a guesser has marked."""

import shutil

import pandas as pd
import pytest
import torch

import ncray
from ncray import InputError
from ncray.store.output_folder import OutputFolder
from tests.support import helpers, kinds

CODE = """
from ncray.plugin import Measure, Vanilla

class Mine(Vanilla):
    name = "mine"

    def loss(self, batch):
        return 1 * super().loss(batch)

class Size(Measure):
    name = "size"

    def __call__(self, features, logits, labels, groups):
        return len(labels)
"""


def test_only_an_edit_to_the_code_itself_trains_again(tmp_path):
    plugin, out = tmp_path / "mine.py", tmp_path / "out"

    def run(code, seeds=(0,)):
        plugin.write_bytes(code.encode())
        sweep = helpers.small(methods="mine", plugins=[str(plugin)], seeds=list(seeds), train={"epochs": 1})
        return helpers.run_bare(sweep, out).results

    first = run(CODE)
    commented = "# A note.\n\n" + CODE.replace("1 * super", "1*super").replace("\n", "  # why\r\n")
    pd.testing.assert_frame_equal(run(commented), first)
    more = run(commented + "# More.\n", seeds=(0, 1))
    assert more["trial"][0] == first["trial"][0]
    assert more.filter(like="/size").notna().all(axis=None)
    assert len(OutputFolder(out).started_keys()) == 2
    assert ncray.load_model(out, more["trial"][0]).epoch == 1
    assert run(CODE.replace("1 *", "2 *"))["trial"][0] != first["trial"][0]
    assert run(CODE, seeds=(0, 1))["trial"].tolist() == more["trial"].tolist()


def test_a_copy_that_was_trained_under_its_own_comments_keeps_its_trials(tmp_path):
    """Earlier releases trained each version of the comments, so their folders may hold several."""
    sweep = helpers.small(methods="mine", plugins=[str(tmp_path / "mine.py")], train={"epochs": 1})
    for code in (CODE, CODE + "# Second.\n"):
        (tmp_path / "mine.py").write_text(code)
        (trial,) = helpers.fill(tmp_path / "out", sweep).plan().trials()
    assert helpers.run_bare(sweep, tmp_path / "out").results["trial"].tolist() == [trial.key]


@pytest.fixture(scope="module")
def guessed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guessed")
    frame = kinds.loans().assign(name=lambda rows: [f"=row {place}" for place in rows.index])
    entry = kinds.table(folder / "loans.csv", frame, id="name")
    sweep = {"datasets": entry, "methods": ["vanilla", "dpr"], "seeds": [0, 1], "train": {"epochs": 2}}
    return helpers.run_bare(sweep, folder / "out"), folder / "out", helpers.data_of(entry)


def test_guesses_name_each_sample_that_the_guesser_saw(guessed):
    results, out, data = guessed
    rows = results.guesses()
    assert list(rows) == ["trial", "split", "id", "label", "guess", "conflicting"]
    assert set(rows["trial"]) == set(results.results.query("method == 'dpr'")["trial"])
    for trial in (each for each in OutputFolder(out).plan().trials() if each.guesser):
        saved = torch.load(OutputFolder(out).guesser(trial.guesser).guesses)
        for split, own in results.guesses(trial.key).groupby("split"):
            assert own["id"].tolist() == data.splits[split].who().ids.tolist()
            assert own["label"].tolist() == data.splits[split].labels.tolist()
            assert own["guess"].tolist() == saved[split]["logits"].argmax(1).tolist()
            assert own["conflicting"].tolist() == saved[split]["conflicting"].tolist()
    assert set(rows["split"]) == {"train", "val"}
    assert {path.stat().st_mode & 0o077 for path in out.glob("guessers/*/marks.npz")} == {0}
    with pytest.raises(InputError, match="has no bias guesser"):
        results.guesses(results.results["trial"][0])
    with pytest.raises(InputError, match="has no search"):
        results.candidates()


def test_a_guesser_without_its_ids_takes_them_from_the_data(guessed, tmp_path):
    results, out, _ = guessed
    for path in shutil.copytree(out, tmp_path / "out").glob("guessers/*/marks.npz"):
        path.unlink()
    pd.testing.assert_frame_equal(ncray.load(tmp_path / "out").guesses(), results.guesses())
    shutil.rmtree(tmp_path / "out" / "guessers")
    with pytest.warns(UserWarning, match="no finished bias guesser for 2 trials"):
        assert ncray.load(tmp_path / "out").guesses().empty
