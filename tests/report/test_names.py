"""Display names, and what the report writes for a paper besides its tables."""

import re

import pytest

import ncray
from ncray.analysis import display
from ncray.analysis.display import DisplayNames
from ncray.data import DATASETS
from ncray.methods import METHODS
from ncray.report import literature
from ncray.sweep import sweep_file
from tests.plugin.support import saved
from tests.support import helpers, made_up, study
from tests.support.helpers import small

OURS = "=Ours & <b>λ--β</b>"


def test_everything_built_in_has_a_name_and_its_works():
    for registry, titles, works in [
        (METHODS, display.METHODS, literature.METHODS),
        (DATASETS, display.DATASETS, literature.DATASETS),
    ]:
        assert {each.name for each in registry} == set(titles) == set(works)
    (cell,) = helpers.resolve(small())
    for method, keys in literature.METHODS.items():
        cell.settings["method"]["name"] = method
        assert re.findall(r"@\w+\{(\w+),", literature.bibtex([cell])) == list(keys)
    cell.settings["method"]["name"] = "vanilla"
    for dataset, keys in literature.DATASETS.items():
        cell.settings["dataset"]["name"] = dataset
        assert re.findall(r"@\w+\{(\w+),", literature.bibtex([cell])) == list(keys)


@pytest.mark.parametrize(
    ("own", "metric", "shown"),
    [
        ({}, "test/acc_unbiased", "unbiased accuracy"),
        ({}, "val/auroc_gap/sex", "validation AUROC gap, sex"),
        ({"auroc": "AUC", "sex": "Sex", "site_b": "Site B"}, "site_b/auroc_gap/sex", "Site B AUC gap, Sex"),
        ({"test/f1/female": "F1 of women"}, "test/f1/female", "F1 of women"),
    ],
)
def test_a_metrics_name(own, metric, shown):
    assert (DisplayNames.in_print(own).metric(metric), DisplayNames().metric(metric)) == (shown, metric)


@pytest.mark.slow
def test_names_reach_every_display_as_text_and_leave_keys_csv_and_file_names_alone(tmp_path, command):
    sweep = small(methods=["vanilla", "lff", "etf_debias"], train={"epochs": 1})

    def files():
        found = (tmp_path / "report").glob("**/[!.]*.*")
        return {path.name: path.suffix == ".csv" and path.read_text() for path in found}

    keys, before = helpers.run(sweep, tmp_path).results["trial"].tolist(), files()
    own = {"ETF-Debias": OURS, "colored_digits": "Digits", "vanilla": "ERM", "lff": "ERM"}
    assert helpers.run(sweep | {"names": own}, tmp_path).results["trial"].tolist() == keys
    assert files() == before
    assert OURS + "†" in command("report", tmp_path, "--tables-only", "--baseline", "lff")[1]
    written = {
        name: (tmp_path / "report" / name).read_text() for name in ("table.tex", "table.md", "index.html")
    }
    assert r"\textless{}b\textgreater{}$\lambda$-{}-$\beta$" in written["table.tex"]
    assert r"| ERM (vanilla) | ERM (lff) | =Ours \& \<b\>λ--β\</b\>† |" in written["table.md"]
    assert "=Ours &amp; &lt;b&gt;λ--β&lt;/b&gt;†" in written["index.html"]
    assert "Each method against ERM (lff)" in written["index.html"]


@pytest.mark.parametrize("given", [["Ours"], {"lff": None}, {"lff": 1.10}, {"lff": ["a"]}, {"lff": " "}])
def test_a_name_that_is_no_text_is_refused(given):
    with pytest.raises(ncray.InputError, match=r"^names"):
        sweep_file.read(small() | {"names": given})


def test_a_name_keeps_its_case_and_cannot_hide_a_column(tmp_path, command):
    folder = made_up.folder(
        tmp_path, small(methods=["vanilla", "lff"]), lambda _: [{"test/acc_unbiased": 0.5}]
    )
    folder.write_plan(folder.plan().model_copy(update={"names": {"lff": "margin", "mlp": "iNet Δ"}}))
    command("report", tmp_path, "--tables-only")
    source = (tmp_path / "report" / "tables" / "scores.tex").read_text()
    assert r": iNet $\Delta$" in source
    assert "(lff)" in source


def test_set_adds_a_name_and_names_travel_to_a_cluster(tmp_path):
    read = sweep_file.read(small() | {"names": {"lff": "A", "sd": "B"}}, ["names.lff=C"])
    assert sweep_file.Sweep.unpacked(read.packed(tmp_path), tmp_path, tmp_path).names == {
        "lff": "C",
        "sd": "B",
    }


def test_a_plugin_with_a_built_ins_name_is_not_cited_as_that_built_in(tmp_path, command):
    code = "from ncray.plugin import Vanilla\nclass Mine(Vanilla): name = 'lff'"
    helpers.fill(tmp_path / "out", small(plugins=saved(tmp_path, code), methods="lff"))
    command("report", tmp_path / "out", "--tables-only")
    assert "nam2020" not in (tmp_path / "out" / "report" / "protocol.txt").read_text()
    assert "@" not in (tmp_path / "out" / "report" / "references.bib").read_text()


def test_the_protocol_says_which_method_had_which_settings(tmp_path, command):
    blocks = [{}, {"methods": "etf_debias", "bias_ratios": "2%", "train": {"lr": 0.05, "optimizer": "sgd"}}]
    made_up.folder(tmp_path, small(seeds=[0, 1], blocks=blocks), lambda _: [{"test/acc_unbiased": 0.5}])
    command("report", tmp_path, "--tables-only")
    text = (tmp_path / "report" / "protocol.txt").read_text()
    assert text.startswith("We trained MLP on Colored digits. We ran Vanilla and ETF-Debias")
    assert re.search(
        r"For Vanilla, training ran for 3 epochs in batches of 64, with Adam \(learning rate 0.001", text
    )
    assert re.search(r"For ETF-Debias, training [^.]* with SGD \(learning rate 0.05", text)
    assert "For Vanilla, the ratio was 5%. For ETF-Debias, the ratio was 2%." in text
    assert "For ETF-Debias, bias labels were used in training." in text
    assert text.endswith("Scores are the mean and sample standard deviation over 2 seeds.\n")
    cited = re.findall(r"@\w+\{(\w+),", (tmp_path / "report" / "references.bib").read_text())
    assert cited == re.findall(r"\[(\w+)\]", text) == ["wang2024navigate"]


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("vanila", "vanilla"),
        ("etf_debais alpha=0.8", "etf_debias alpha=0.8"),
        ("etf_debias alhpa=0.8", "etf_debias alpha=0.8"),
        ("colored_digit", "colored_digits"),
        ("test/acc_unbaised", "test/acc_unbiased"),
        ("ablaton", "ablation"),
    ],
)
def test_a_misspelt_key_is_refused_with_the_nearest(key, meant):
    with pytest.raises(ncray.InputError, match=f"names: unknown name '{key}'. Did you mean {meant}\\?"):
        helpers.plan(small(blocks=[{"name": "ablation"}], names={key: "Ours"}))


def test_every_kind_of_key_is_accepted_in_silence_even_if_set_has_taken_it_away(tmp_path):
    keys = ["ETF-Debias alpha=0.8", "LfF", "csv", "resnet18", "auroc", "nc1_cdnv", "test/f1/female", "val"]
    keys += ["alpha", "alpha=0.4", "groups=guessed", "train.lr", "female", "over 65", "age", "malignant"]
    keys += ["test/ppv/sex_age/female_up_to_40", "ours", "sweep"]
    blocks = [{"name": "ours", "methods": {"name": "etf_debias", "alpha": [0.4, 0.8]}}]
    sweep = study.sweep(tmp_path, blocks=blocks, names=dict.fromkeys(keys, "New"))
    for narrowed in ([], ["methods=vanilla"]):
        assert not [note for note in helpers.plan(sweep, "unused", *narrowed).notes if "names:" in note]
    assert helpers.plan(sweep, "unused", "datasets=colored_digits", "bias_ratios=5%").names == sweep["names"]
    with pytest.raises(ncray.InputError, match="Did you mean female"):
        helpers.plan(sweep | {"names": {"femael": "Women"}})


def test_without_the_data_a_group_is_accepted_and_a_misspelt_method_is_not():
    sweep = {"datasets": "waterbirds", "methods": "vanilla", "names": {"land": "Land", "bars": "Bars"}}
    assert not [note for note in helpers.plan(sweep).notes if "names:" in note]
    with pytest.raises(ncray.InputError, match="Did you mean vanilla"):
        helpers.plan(sweep | {"names": {"vanila": "ERM"}})


@pytest.mark.parametrize("name", ["site_b", "oslo", "test2"])
def test_an_outside_set_that_is_still_to_come_gets_a_note(name):
    (note,) = helpers.plan(small(names={name: "Elsewhere"})).notes
    assert note.startswith(f"names: {name} is not in the sweep")


def test_a_folder_with_a_misspelt_key_still_reports(tmp_path, command):
    folder = made_up.folder(tmp_path, small(), lambda _: [{"test/acc_unbiased": 0.5}])
    folder.write_plan(folder.plan().model_copy(update={"names": {"vanila": "ERM"}}))
    assert command("report", tmp_path, "--tables-only")[0] == 0
