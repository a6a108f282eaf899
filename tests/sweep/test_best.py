"""`best.yaml` repeats its search's table, runs the user's own code, and keeps the user's edits."""

import shutil

import pytest

import ncray
from ncray.data import DATASETS
from ncray.launch.launch import Launch
from ncray.store.output_folder import OutputFolder
from ncray.sweep.search.best import best_sweep
from ncray.sweep.sweep_file import Sweep, read
from ncray.sweep.yaml_text import parse
from tests.support import helpers, layouts
from tests.support.commands import sweep_file
from tests.support.helpers import run_bare, small

PLUGIN = "from ncray.plugin import Vanilla\n\n\nclass Mine(Vanilla):\n    name = 'mine'\n"
TINY = {"model": "mlp", "image_size": 7, "epochs": 1}


def searching(rates=(0.1, 0.01), **changes):
    return small(train={"lr": {"choice": list(rates)}, "epochs": 1}, search={"scheduler": "none"}, **changes)


def described(plan):
    return [(cell.identity, cell.trials, cell.guessers, cell.table_metric) for cell in plan.cells]


def test_each_dataset_keeps_its_own_headline(tmp_path):
    layouts.waterbirds(tmp_path / "birds")
    birds = {"name": "waterbirds", "path": str(tmp_path / "birds"), "recipe": "standard"}
    run_bare(
        searching(blocks=[{}, {"datasets": birds, "bias_ratios": "none", "train": TINY}]), tmp_path / "out"
    )
    plan = OutputFolder(tmp_path / "out").plan()
    assert [cell.table_metric for cell in plan.cells] == ["test/acc_unbiased", "test/acc_worst_group"]
    assert described(helpers.plan(tmp_path / "out" / "best.yaml", prepare=True)) == described(plan)


@pytest.mark.parametrize("recipe", ["plain", "elaborate"])
@pytest.mark.parametrize("undone", [False, True])
def test_best_yaml_does_not_depend_on_which_recipe_is_the_default(monkeypatch, recipe, undone):
    celeba = DATASETS["celeba"]
    plain = {"bias_ratios": ["none"], "train": TINY}
    train = {"crop": 0.875, "random_crop": False, "class_weights": "balanced", "augment": {"grey": 0.5}}
    elaborate = plain | {
        "train": TINY | train,
        "dataset": {"centre_crop": True},
        "headline": "acc_worst_group",
    }
    recipes = {"plain": plain, "elaborate": elaborate | {"guesser": {"train": {"epochs": 7}}}}
    sweep = {"datasets": [{"name": "celeba", "recipe": recipe}, "colored_digits"], "methods": "dpr"}
    if undone:
        sweep["datasets"][0]["centre_crop"] = False
        sweep["train"] = {"random_crop": True, "class_weights": "none", "augment": {"grey": None}}
    monkeypatch.setattr(celeba, "recipes", recipes | {"default": plain})
    plan = helpers.plan(sweep)
    best = parse(best_sweep(plan, []), "best.yaml")
    for default in recipes.values():
        monkeypatch.setattr(celeba, "recipes", recipes | {"default": default})
        assert described(helpers.plan(best)) == described(plan)


def test_an_edited_file_is_left_and_a_note_says_when_the_winners_change(tmp_path, capsys):
    run_bare(searching(), tmp_path)
    best = tmp_path / "best.yaml"
    best.write_text(edited := best.read_text().replace("epochs: 1", "epochs: 9"))
    for sweep, has_changed in ((searching(seeds=[0, 1]), False), (searching((0.2, 0.02)), True)):
        run_bare(sweep, tmp_path)
        assert (best.read_text(), "winners have changed" in capsys.readouterr().err) == (edited, has_changed)
    run_bare(small(train={"epochs": 1}), tmp_path)
    assert best.read_text() == edited


def test_a_report_brings_an_unedited_file_up_to_date_with_a_plan_that_came_from_elsewhere(tmp_path, command):
    for name, rates in (("mirror", (0.1, 0.01)), ("cluster", (0.2, 0.02))):
        run_bare(searching(rates), tmp_path / name)
    shutil.copy(tmp_path / "cluster" / "sweep.json", tmp_path / "mirror")
    command("report", tmp_path / "mirror", "--tables-only")
    assert (tmp_path / "mirror" / "best.yaml").read_text() == (tmp_path / "cluster" / "best.yaml").read_text()


@pytest.fixture
def with_plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return sweep_file(tmp_path, searching(methods="mine", plugins=["mine.py"]))


def code_run_by(best):
    (code,) = read(best).plugins
    return code.files["mine.py"].decode()


@pytest.mark.parametrize("is_importable", [False, True])
def test_best_yaml_runs_the_users_own_plugin_wherever_out_is(
    tmp_path, with_plugin, command, monkeypatch, is_importable
):
    with monkeypatch.context() as patch:
        if is_importable:
            patch.syspath_prepend(tmp_path)
        run_bare(with_plugin, tmp_path / "out")
    (tmp_path / "mine.py").write_text(edited := PLUGIN + "    revision = 2\n")
    (tmp_path / "deeper").mkdir()
    best = (tmp_path / "out").rename(tmp_path / "deeper" / "out") / "best.yaml"
    assert code_run_by(best) == edited
    best.unlink()
    command("report", best.parent, "--tables-only")
    assert code_run_by(best) == edited


def test_a_plugin_inside_out_moves_with_it(tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "mine.py").write_text(PLUGIN)
    run_bare(sweep_file(out, searching(methods="mine", plugins=["mine.py"])), out)
    (out / "mine.py").write_text(edited := PLUGIN + "    revision = 2\n")
    assert code_run_by(out.rename(tmp_path / "moved") / "best.yaml") == edited


def test_a_detached_run_names_the_users_own_plugin(tmp_path, with_plugin, command, monkeypatch):
    requests = []
    monkeypatch.setattr(
        "ncray.remote.background.Background.start", lambda _, request: requests.append(request)
    )
    monkeypatch.setattr("ncray.cli.run.follow", lambda *_: None)
    command("run", with_plugin, "--out", out := tmp_path / "out", "--in-process", "--detach")
    with helpers.bare():
        Launch(Sweep.unpacked(requests[0].sweep, out / ".background", tmp_path), out, None, True).run()
    (tmp_path / "mine.py").write_text(edited := PLUGIN + "    revision = 2\n")
    assert code_run_by(out / "best.yaml") == edited


def test_where_only_copies_exist_it_runs_the_one_in_out(tmp_path, with_plugin):
    (job := tmp_path / "job").mkdir()
    with helpers.bare():
        Launch(Sweep.unpacked(read(with_plugin).packed(job), job, job), tmp_path / "out", None, True).run()
    shutil.rmtree(job)
    again = run_bare(tmp_path / "out" / "best.yaml", tmp_path / "again").results
    assert again["trial"].tolist() == ncray.load(tmp_path / "out").results["trial"].tolist()
