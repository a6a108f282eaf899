"""`csv`, and the reading of tables, images and archives that all datasets share."""

import io
import os
import random
import shutil
import tarfile
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from ncray import InputError
from ncray.core.cache import entry as cache_entry
from ncray.data.images.decoding import decode
from ncray.data.inputs import Inputs
from ncray.data.splitting import split_units
from tests.support import helpers, layouts
from tests.support.helpers import load
from tests.support.layouts import encoded

CLEAN = "".join(",".join(map(str, row)) + "\n" for row in layouts.own_rows())
HEADER, _, BODY = CLEAN.partition("\n")
BY_AGE = {"attribute": "age", "threshold": 60}


@pytest.fixture
def mine(tmp_path):
    return layouts.own(tmp_path / "mine")


def rewrite(entry, content):
    with open(entry["path"], "wb") as file:  # noqa: PTH123
        file.write(content if isinstance(content, bytes) else content.encode())


def test_labels_groups_and_images_stay_together(mine):
    data = load("csv", **mine | BY_AGE)
    assert (data.class_names, data.group_names) == (["carcinoma", "naevus"], ["low", "high"])
    assert [len(split) for split in data.splits.values()] == [42, 6, 12]
    rows = {name: helpers.pixels(split)[:, 0, 0, 0].numpy() for name, split in data.splits.items()}
    for name, split in data.splits.items():
        assert np.array_equal(split.labels, 1 - rows[name] // 2 % 2)
        assert np.array_equal(split.groups, rows[name] >= 30)
    assert sum(len(set(own // 2)) for own in rows.values()) == 30  # no patient is in two splits
    assert load("csv", seed=5, **mine | BY_AGE).fingerprint == data.fingerprint


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".5", ",5"),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "latin-1": CLEAN.encode("latin-1"),
    "title": "Skin study, 2024\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "letter case": HEADER.upper()
    + "\n"
    + BODY.replace("naevus", "Naevus", 5).replace("Oslo", "OSLO", 3).replace(".png", ".PNG"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "extra columns": "".join(f"x,{line},\n" for line in CLEAN.splitlines()),
    "windows paths": CLEAN.replace("scans/", "C:\\Users\\me\\mine\\scans\\"),
    "bare names": CLEAN.replace("scans/", "").replace(".png", ""),
    "another order": "\n".join([HEADER, *reversed(BODY.splitlines())]),
    "two tables joined": CLEAN.replace("scans/30.png", HEADER + "\nscans/30.png"),
    "typed": CLEAN.replace("naevus", "naevus.", 1).replace("Oslo", "\uff2fslo\0", 1),
    "zeros lost": CLEAN.replace(",00", ",", 3),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_tables_as_people_save_them(mine, content):
    def read():
        both = load("csv", **mine), load("csv", **mine | BY_AGE)
        return [(data.fingerprint, data.class_names, data.group_names, data.dropped) for data in both]

    clean = read()
    rewrite(mine, content)
    assert read() == clean


def test_xlsx_and_archives_give_the_same_dataset(mine, tmp_path):
    layouts.table(tmp_path / "other" / "table.xlsx", [["A title"], [], *layouts.own_rows()])
    for kind in ("zip", "gztar"):
        moved = {
            "path": str(tmp_path / "other" / "table.xlsx"),
            "images": shutil.make_archive(tmp_path / "all", kind, tmp_path / "mine"),
        }
        assert load("csv", **mine | moved).fingerprint == load("csv", **mine).fingerprint


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN, {"label": "diagnosys"}, "unknown column 'diagnosys'. Did you mean diagnosis?"),
        (CLEAN.replace("age", "site"), {}, "two columns named site"),
        (CLEAN.replace("31.5", "31,5"), {}, "line 3: 6 cells under a header of 5"),
        (CLEAN.replace("31.5", '"1,234"'), BY_AGE, "line 3: age is 1,234, whose comma"),
        (CLEAN.replace("31.5", "old"), BY_AGE, "line 3: age is 'old', which is not a number"),
        (CLEAN.replace("31.5", '"31.5'), {}, "a quote is left open"),
        (CLEAN + "SCANS\\7.png,naevus,Oslo,1,99", {}, "7.png is repeated (line 9, line 62)"),
        (CLEAN.replace("scans/7.png", "other/7.png"), {}, "1 missing image"),
        (CLEAN.replace("carcinoma", "naevus"), {}, "needs at least two classes"),
        (CLEAN.replace("\n", ",\n").replace("31.5", "31,5"), {}, "line 3: 7 cells"),
        (CLEAN.replace(",31.5", ""), {}, "line 3: 4 cells"),
        (CLEAN, {"attribute": "age"}, "Set `threshold`"),
        (HEADER, {}, "no usable rows"),
        ("", {}, "unknown column"),
        (CLEAN, {"split": "site"}, "line 2: unknown site 'Oslo'"),
        (
            CLEAN.replace("Oslo", "test").replace("Zürich", "train").replace(",002", ",000"),
            {"split": "site"},
            "is in both test and train",
        ),
        (CLEAN, {"positive": "cancer"}, "unknown positive 'cancer'"),
        (CLEAN, {"ratio": 0.1}, "needs `bias: shortcut`"),
        (CLEAN, {"ratio": 0.1, "bias": "label", "group": "Oslo"}, "needs `group` and `positive`"),
        (b"\xd0\xcf\x11\xe0", {}, "old or encrypted Excel file"),
    ],
    ids=range(20),
)
def test_ambiguous_tables_name_the_cause(mine, content, options, cause):
    rewrite(mine, content)
    with pytest.raises(InputError) as refusal:
        load("csv", **mine | options)
    assert cause in str(refusal.value)


def test_every_dropped_row_is_accounted_for_and_shown_in_the_plan(mine):
    rewrite(mine, CLEAN.replace("0.png,naevus", "0.png,", 1).replace("Oslo,31.5", "N/A,31.5") + "Total: 60")
    assert load("csv", **mine).dropped == {"no diagnosis": ["line 2", "line 62"], "no site": ["scans/1.png"]}
    notes = helpers.plan({"datasets": {"name": "csv", **mine}, "methods": "vanilla"}).notes
    assert any("(no diagnosis: 2; no site: 1)" in note for note in notes)


def test_a_misspelt_label_shows_in_the_plan(mine):
    rewrite(mine, CLEAN.replace("naevus", "nevus", 1))
    notes = helpers.plan({"datasets": {"name": "csv", **mine}, "methods": "vanilla"}).notes
    assert any("carcinoma (30), naevus (29), nevus (1)" in note for note in notes)


def test_a_given_split_is_kept_and_validation_comes_out_of_training(mine):
    rewrite(
        mine,
        f"{HEADER},part\n"
        + "".join(
            f"{line},{'Test' if row < 20 else 'training'}\n" for row, line in enumerate(BODY.splitlines())
        ),
    )
    splits = load("csv", split="part", **mine).splits
    assert sorted(helpers.pixels(splits["test"])[:, 0, 0, 0].tolist()) == list(range(20))
    assert (len(splits["train"]), len(splits["val"])) == (36, 4)


@pytest.mark.parametrize("ratio", [0, 0.1, 0.5, 0.9])
def test_a_shortcut_is_made_by_subsampling_training_alone(tmp_path, ratio):
    mine = layouts.own(tmp_path, 240) | {"bias": "shortcut"}
    whole, cut = load("csv", **mine), load("csv", ratio=ratio, **mine)
    assert cut.conflicting_share("train") == pytest.approx(ratio, abs=0.02)
    assert [len(cut.splits[name]) - len(whole.splits[name]) for name in ("val", "test")] == [0, 0]
    assert "carcinoma with oslo, naevus with zürich" in cut.notes[1]
    assert f"keeps {len(cut.splits['train'])} of 168" in cut.notes[2]
    assert np.array_equal(
        1 - helpers.pixels(cut.splits["train"])[:, 0, 0, 0] // 2 % 2, cut.splits["train"].labels
    )


def test_label_bias_on_own_data_says_who_is_relabelled(mine):
    data = load("csv", ratio=1, bias="label", positive="Carcinoma", group="Oslo", **mine)
    assert data.class_names == ["naevus", "carcinoma"]
    assert data.cell_sizes("train")[1, 0] == 0
    assert data.cell_sizes("test")[1, 0] > 0
    assert data.notes[1].startswith("carcinoma becomes naevus in the group oslo: ")


@pytest.mark.parametrize("seed", range(10))
def test_splits_are_stratified_and_ignore_the_order_of_rows(seed):
    draw = random.Random(seed)
    rows = [(f"unit {unit}", draw.choice("aaaaabbc")) for unit in range(draw.randint(100, 400))]
    split_of = split_units(*zip(*rows, strict=True), {"test": 0.2, "val": 0.1})
    counts = Counter((stratum, split_of[unit]) for unit, stratum in rows)
    for stratum, size in Counter(stratum for _, stratum in rows).items():
        assert [counts[stratum, "test"], counts[stratum, "val"]] == pytest.approx(
            [0.2 * size, 0.1 * size], abs=1
        )
    draw.shuffle(rows)
    assert split_units(*zip(*rows, strict=True), {"test": 0.2, "val": 0.1}) == split_of


def test_keys_follow_the_data_and_not_its_place(mine, tmp_path):
    def key(folder):
        (folder / "sweep.yaml").write_text(
            str(
                {
                    "datasets": {"name": "csv", **mine, "path": "table.csv"},
                    "methods": "vanilla",
                    "train": {"image_size": 8},
                }
            )
        )
        return next(helpers.plan(folder / "sweep.yaml", prepare=True).trials()).key

    before = key(tmp_path / "mine")
    assert key(shutil.copytree(tmp_path / "mine", tmp_path / "moved")) == before
    edited = tmp_path / "mine" / "scans" / "3.png"
    status = edited.stat()
    layouts.image(edited, colour=(4, 0, 0))
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert edited.stat().st_size == status.st_size
    assert key(tmp_path / "mine") != before


def test_two_tables_are_never_pooled(mine, tmp_path):
    entries = [{"name": "csv", **entry} for entry in (mine, layouts.own(tmp_path / "other", 40))]
    sweep = {"datasets": entries, "methods": "vanilla", "train": {"image_size": 8}}
    assert len({trial.key for trial in helpers.plan(sweep, prepare=True).trials()}) == 2
    layouts.own(tmp_path / "other", 60)
    with pytest.raises(InputError, match="hold the same data"):
        helpers.plan(sweep, prepare=True)


def test_a_trial_refuses_data_that_changed_after_the_launch(tmp_path):
    (trial,), folder = helpers.plan(helpers.small()).trials(), helpers.OutputFolder(tmp_path)
    trial.cell.fingerprint = "of other data"
    helpers.run_trials([trial], folder)
    assert "have changed since" in folder.trial(trial.key).result().reason


def decoded(tmp_path, content, name="image.png"):
    (tmp_path / name).write_bytes(content)
    return decode([tmp_path / name], 2, tmp_path / "cache", "test", prepare=True)


def palette(**options):
    picture = Image.new("P", (2, 2), 1)
    picture.putpalette([0, 0, 0, 10, 20, 30])
    return encoded(picture, **options)


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (encoded(Image.new("L", (5, 3), 77)), [77] * 3),
        (encoded(Image.new("1", (2, 2), 1)), [255] * 3),
        (palette(), [10, 20, 30]),
        (palette(transparency=1), [0, 0, 0]),
        (encoded(Image.new("RGBA", (2, 2), (200, 100, 50, 128))), [100, 50, 25]),
        (encoded(Image.new("LA", (2, 2), (200, 128))), [100] * 3),
        (encoded(Image.new("I;16", (2, 2), 257 * 100)), [100] * 3),
        (encoded(Image.new("I;16B", (2, 2), 257 * 100), "TIFF"), [100] * 3),
        (encoded(Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "TIFF"), [255, 0, 0]),
    ],
    ids=["grey", "1-bit", "palette", "clear palette", "alpha", "grey alpha", "16-bit", "16-bit tiff", "cmyk"],
)
def test_every_kind_of_pixel(tmp_path, content, wanted):
    assert (
        decoded(tmp_path, content).images([tmp_path / "image.png"])[:].reshape(-1, 3).tolist() == [wanted] * 4
    )


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, kind, orientation):
    exif, picture = Image.Exif(), Image.fromarray(np.uint8([[1, 2], [3, 4]]))
    exif[0x0112] = orientation
    wanted = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(picture, exif=exif))))
    got = decoded(tmp_path, encoded(picture, kind, exif=exif)).images([tmp_path / "image.png"])[:]
    assert got[0, :, :, 0].tolist() == np.asarray(wanted).tolist()


def test_no_damaged_byte_gives_a_traceback(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    whole = encoded(Image.new("RGB", (4, 4)), "JPEG", exif=exif)
    files = [tmp_path / f"{place}.jpg" for place in range(120)]
    for place, file in enumerate(files):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 7]) + whole[place + 1 :])
    assert 0 < len(decode(files, 2, tmp_path / "cache", "test", prepare=True).unreadable) < 60


@pytest.mark.parametrize("mode", ["I", "F", "pages"])
def test_tiffs_without_one_clear_reading_are_unreadable(tmp_path, mode):
    pages = {"save_all": True, "append_images": [Image.new("L", (2, 2))]} if mode == "pages" else {}
    assert decoded(
        tmp_path, encoded(Image.new("L" if pages else mode, (2, 2), 200), "TIFF", **pages)
    ).unreadable


@pytest.mark.parametrize("size", [(10_001, 10_000), (20_000, 10_000)])
def test_over_100_megapixels_is_refused(tmp_path, size):
    with pytest.raises(InputError, match="over 100 megapixels"):
        decoded(tmp_path, b"P5 %d %d 255 " % size)
    assert not list(tmp_path.glob("cache/*/*/"))


def test_missing_and_unreadable_images_stop_the_run_unless_skipped(mine, tmp_path):
    scans = tmp_path / "mine" / "scans"
    (scans / "1.png").unlink()
    (scans / "2.png").write_text("<html>")
    (scans / "3.png").write_bytes((scans / "3.png").read_bytes()[:45])
    with pytest.raises(
        InputError,
        match=r"1 missing image.*1\.png.*2 unreadable images, such as scans/2\.png \(not an image\)",
    ):
        load("csv", **mine)
    data = load("csv", skip_missing=True, **mine)
    assert (sum(map(len, data.splits.values())), list(map(len, data.dropped.values()))) == (57, [1, 2])


@pytest.mark.parametrize("member", ["../../../escaped", "..\\..\\..\\escaped", "{absolute}"])
def test_an_archive_cannot_write_outside_the_cache(tmp_path, cache, member):
    with zipfile.ZipFile(tmp_path / "waterbirds.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(member.format(absolute=tmp_path / "escaped")), "x")
    with pytest.raises(InputError, match="outside the cache"):
        load("waterbirds", tmp_path)
    assert not list(tmp_path.rglob("escaped"))


def test_a_path_that_is_nowhere_gets_the_places_where_it_may_be(tmp_path):
    with pytest.raises(InputError, match="beside the sweep file, in the data root or in the current folder"):
        load("waterbirds", tmp_path, path="absent")


def test_an_archives_links_are_not_made(tmp_path, cache):
    with tarfile.open(tmp_path / "waterbirds.tar", "w") as archive:
        link = tarfile.TarInfo("door")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("door/through"), io.BytesIO())
    with pytest.raises(InputError, match="is missing"):
        load("waterbirds", tmp_path)
    assert [path.is_relative_to(cache) for path in tmp_path.rglob("through")] == [True]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_cut_off_archive(tmp_path, kind):
    layouts.waterbirds(tmp_path / "whole")
    os.truncate(shutil.make_archive(tmp_path / "waterbirds", kind, tmp_path / "whole"), 600)
    with pytest.raises(InputError, match="Is the download complete"):
        load("waterbirds", tmp_path)


def test_a_cache_entry_is_made_once_and_seen_only_whole(tmp_path):
    made = []

    def fill(folder):
        made.append(folder)
        for part in range(50):
            (folder / str(part)).touch()

    key = "0" * 24
    (partial := tmp_path / "generated" / f"{key}.partial").mkdir(parents=True)
    (partial / "left by a killed run").touch()
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(
            lambda _: len(list(cache_entry(tmp_path, "generated", key, fill).glob("[!.]*"))), range(4)
        )
    assert (list(seen), len(made)) == ([50] * 4, 1)


def test_an_archive_is_unpacked_again_if_a_file_is_lost(tmp_path, cache, capsys):
    layouts.waterbirds(tmp_path / "whole")
    shutil.make_archive(tmp_path / "waterbirds", "zip", tmp_path / "whole")
    whole = load("waterbirds", tmp_path)
    capsys.readouterr()
    for lost in (".contents.json", "7.jpg"):
        next(cache.glob(f"unpacked/**/{lost}")).unlink()
        assert load("waterbirds", tmp_path).fingerprint == whole.fingerprint
        assert capsys.readouterr().err.count("Unpacking") == 1


def test_training_prefetches_each_next_batch_from_the_map(mine, tmp_path, monkeypatch):
    events = []
    for name in ("prefetch", "__getitem__"):
        real = getattr(Inputs, name)
        monkeypatch.setattr(
            Inputs,
            name,
            lambda self, rows, real=real, name=name: events.append((name, str(rows))) or real(self, rows),
        )
    train = {"model": "mlp", "image_size": 70, "epochs": 1, "batch_size": 16}
    sweep = {"datasets": {"name": "csv", **mine}, "methods": "vanilla", "train": train}
    helpers.fill(tmp_path / "out", sweep)
    (_, first), _, (_, second), read_second, _, read_third = events[:6]
    assert [read_second, read_third] == [("__getitem__", first), ("__getitem__", second)]


def held_out(data):
    return set(helpers.pixels(data.splits["test"])[:, 0, 0, 0].tolist())


def test_the_split_ignores_where_the_images_lie_and_which_are_missing(mine, tmp_path):
    mine = mine | {"patient": "none"}
    before, scans = held_out(load("csv", **mine)), tmp_path / "mine" / "scans"
    (tmp_path / "zips").mkdir()
    for part in (0, 1):
        with zipfile.ZipFile(tmp_path / "zips" / f"{part}.zip", "w") as archive:
            for row in range(part, 60, 2):
                archive.write(scans / f"{row}.png", f"scans/{row}.png")
    for images in (
        str(tmp_path / "zips"),
        shutil.make_archive(tmp_path / "nested", "zip", tmp_path / "zips"),
    ):
        assert held_out(load("csv", images=images, **mine)) == before
    for row in (gone := sorted(before)[:3]):
        (scans / f"{row}.png").unlink()
    assert held_out(load("csv", skip_missing=True, **mine)) == before - set(gone)


def test_no_other_file_stands_in_for_a_missing_image(mine, tmp_path):
    shutil.make_archive(tmp_path / "mine" / "backup", "zip", tmp_path / "mine", "scans")
    (tmp_path / "mine" / "scans" / "7.png").rename(tmp_path / "mine" / "7.png")
    assert load("csv", skip_missing=True, **mine).dropped == {"missing image": ["scans/7.png"]}


def test_paths_that_are_right_as_written_need_no_walk_of_the_folder(mine, monkeypatch):
    monkeypatch.setattr("ncray.data.files.tree._walk", lambda place: pytest.fail(f"walked {place}"))
    assert sum(map(len, load("csv", **mine).splits.values())) == 60


def test_a_label_that_only_dropped_rows_have_is_no_class(mine):
    rewrite(mine, CLEAN.replace("naevus,Oslo", "a doubt,", 1))
    data = load("csv", **mine)
    assert (data.class_names, set(data.splits["train"].labels)) == (["carcinoma", "naevus"], {0, 1})


def test_tiny_strata_still_fill_validation():
    split_of = split_units(
        list(map(str, range(200))), [row // 2 for row in range(200)], {"test": 0.5, "val": 0.25}
    )
    assert Counter(split_of.values())["val"] >= 30
