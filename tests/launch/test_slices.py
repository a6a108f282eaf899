"""`ncray slices`: finding where a model fails."""

import numpy as np
import pandas as pd
import pytest

import ncray
from ncray.analysis.slices.conditions import label_like
from ncray.analysis.slices.finding import find_slices
from ncray.analysis.slices.proposing import Seen
from tests.support import helpers, made_up

SITE = "=site <b>"
NUMBERS = [f"x{number}" for number in range(6)]


def clinic(seed=0, count=3000, failing="C", noise=0.0):
    """Ten columns beside the site. Labels follow x0, but are the other way round at the failing site."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(count, 6)).round(3), columns=NUMBERS)
    rows["x0"] = (rows["x0"] + 2.5 * random.choice([-1, 1], count)).round(3)
    rows["age"] = random.integers(20, 90, count)
    for name, values in {"sex": "FM", "scanner": "PQRS", "ward": "TUVWXYZ", SITE: "ABCDEFGH"}.items():
        rows[name] = random.choice(list(values), count)
    is_flipped = (rows[SITE] == failing) | (random.random(count) < noise)
    rows["ill"] = ((rows["x0"] > 0) ^ is_flipped).astype(int)
    rows["name"] = [f"@{place}" for place in range(count)]
    rows["split"] = random.choice(["train", "val", "test"], count, p=[0.4, 0.4, 0.2])
    return rows


def trained(folder, rows, methods="vanilla"):
    rows.to_csv(folder / "clinic.csv", index=False)
    entry = {"name": "csv", "path": str(folder / "clinic.csv"), "features": NUMBERS, "label": "ill"}
    sweep = {"datasets": entry | {"id": "name", "split": "split"}, "methods": methods, "train": {"epochs": 4}}
    helpers.run_bare(sweep, folder / "out")
    return sweep


def found(out, name="slices"):
    (path,) = out.glob(f"slices/*/{name}.csv")
    return pd.read_csv(path)


def test_a_failing_site_is_named_first_and_can_be_audited(tmp_path, command):
    rows, out = clinic(), tmp_path / "out"
    sweep = trained(tmp_path, rows, ["vanilla", "lff"])
    status, output, _ = command("slices", out)
    assert (status, f"Slice 1 is set apart by {SITE} = C (100% against 0%)." in output) == (0, True)
    assert found(out)["set_apart_by"][0].startswith("'=site")
    samples = found(out, "samples").assign(id=lambda each: each["id"].str.lstrip("'")).set_index("id")
    val = rows.query("split == 'val'").set_index("name")
    assert set(samples.index) == set(val.index)
    assert set(samples.query("slice == 1").index) == set(val[val[SITE] == "C"].index)
    scored = samples.query("slice == 1 and half == 'scoring'")
    assert found(out)["accuracy"][0] == pytest.approx((scored["label"] == scored["predicted"]).mean())
    (page,) = out.glob("slices/*/index.html")
    assert ("&lt;b&gt;" in page.read_text(), page.stat().st_mode & 0o077) == (True, 0)

    with helpers.tables_only():
        assert command("slices", out, "--audit")[0] == 0
    assert "found slice" in made_up.table(out, "groups").to_string()
    predictions = helpers.run_bare(sweep, out).predictions()  # A later run keeps the attribute.
    at_site = predictions["id"].map(rows.set_index("name")[SITE]) == "C"
    assert ((predictions["audit.found_slice"] == "1") == at_site).all()
    assert (ncray.load(out).results["test/acc/found_slice/1"] < 0.3).all()


def test_test_data_plays_no_part(tmp_path, command):
    rows = clinic(count=1000)
    other = rows.copy()
    other.loc[rows["split"] == "test", ["ill", "x1", SITE]] = clinic(1, 1000)
    for name, table in (("one", rows), ("other", other)):
        (tmp_path / name).mkdir()
        trained(tmp_path / name, table)
        command("slices", tmp_path / name / "out")
    assert len(found(tmp_path / "one" / "out")) > 0
    for name in ("slices", "samples"):
        pd.testing.assert_frame_equal(
            found(tmp_path / "one" / "out", name), found(tmp_path / "other" / "out", name)
        )


def seen_in(rows):
    """A model that reads x0, as a trained one would."""
    names = dict.fromkeys(["sex", "scanner", "ward", SITE], "string")
    table = rows.drop(columns=["ill", "name", "split"]).astype({"age": float} | names)
    called_n = (rows["x0"] > 0).to_numpy(int)
    return Seen([rows[NUMBERS].to_numpy()], called_n, table), called_n != rows["ill"].to_numpy()


def slices_of(seen, wrong_n, units_n=None):
    units_n = np.arange(len(wrong_n)) if units_n is None else units_n
    return find_slices(seen, wrong_n, units_n, pd.DataFrame(index=range(len(wrong_n)))).slices


@pytest.mark.slow
def test_noise_gives_no_slice():
    counts = [len(slices_of(*seen_in(clinic(seed, 400, failing=None, noise=0.2)))) for seed in range(40)]
    assert counts.count(0) / len(counts) >= 19 / 20


def test_a_region_of_the_features_is_found_without_any_column():
    seen, wrong_n = seen_in(clinic(count=1000, failing=None, noise=0.02))
    region_n = seen.views[0][:, 3] > 1.3
    slices = slices_of(seen._replace(table=seen.table[[]]), wrong_n | region_n)
    members_n = np.any([each.members_n for each in slices], axis=0)
    assert min(region_n[members_n].mean(), members_n[region_n].mean()) > 0.6


def test_a_few_patients_with_many_failing_samples_are_no_slice():
    seen, wrong_n = seen_in(clinic(count=60, failing=None, noise=0.2))
    patients_n = np.arange(60).repeat(20)
    assert slices_of(seen.subset(patients_n), wrong_n[patients_n], patients_n) == []
    assert slices_of(seen.subset(patients_n), wrong_n[patients_n]) != []  # Taken as independent, they are.


def test_images_get_contact_sheets(tmp_path, command):
    helpers.run_bare(helpers.small(train={"epochs": 25}, bias_ratios="2%"), tmp_path)
    assert command("slices", tmp_path)[0] == 0
    assert len(list(tmp_path.glob("slices/*/slice-*.png"))) == len(found(tmp_path)) > 0
    for flags, cause in {
        "--audit": "seeds share no slices",
        "--method=vanila": "Did you mean vanilla",
    }.items():
        status, _, error = command("slices", tmp_path, flags)
        assert (status, cause in error) == (2, True)


def test_without_validation_data_there_are_no_slices(tmp_path, command):
    helpers.run_bare(helpers.small(train={"epochs": 1}, validation="none"), tmp_path)
    status, _, error = command("slices", tmp_path)
    assert (status, "no validation split" in error) == (2, True)


@pytest.mark.long
def test_the_worst_slices_of_colored_mnist_are_conflicting(tmp_path, command, real_data, monkeypatch):
    monkeypatch.setenv("NCRAY_DATA", str(real_data))
    sweep = {"datasets": "colored_mnist", "bias_ratios": "5%", "validation": "biased", "methods": "vanilla"}
    results = helpers.run_bare(sweep, tmp_path)
    command("slices", tmp_path)
    conflicting_n = results.features(results.results["trial"][0], "val").conflicting
    assert conflicting_n[found(tmp_path, "samples")["slice"] <= 5].mean() >= 0.7


def test_a_column_that_nearly_is_the_label_makes_no_slice():
    rows = clinic(failing=None, noise=0.2)
    rows["lab value"] = rows["ill"] + np.random.default_rng(0).random(len(rows))
    rows["diagnosis"] = rows["ill"].map({0: "well", 1: "ill"}).mask(rows.index < 9, "ill")
    assert label_like(rows.drop(columns=["ill", "name"]), rows["ill"].to_numpy()) == [
        "lab value",
        "diagnosis",
    ]
