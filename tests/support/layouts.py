"""Small copies of every dataset, laid out as they are released. All rows and images are invented."""

import io
import pickle
import zlib

import numpy as np
import openpyxl
from PIL import Image

ACTIONS = ("climbing", "diving", "fishing", "racing", "throwing", "pole vaulting")


def image(path, colour=None):
    """By default in a colour that depends on its name. Uncompressed, so that no key depends on zlib."""
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = colour or zlib.crc32(path.name.encode()) % 2**24
    Image.new("RGB", (10, 12), colour).save(path, "PNG", compress_level=0)


def table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def cifar(folder, binary=True, per_batch=20):
    folder.mkdir(parents=True)
    random = np.random.RandomState(0)
    for name in (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"):
        labels, data = np.arange(per_batch) % 10, random.randint(256, size=(per_batch, 3072), dtype=np.uint8)
        if binary:
            np.column_stack([labels.astype(np.uint8), data]).tofile(folder / f"{name}.bin")
        else:
            (folder / name).write_bytes(pickle.dumps({"data": data, "labels": labels.tolist()}, protocol=2))


def align_conflict(root, classes, percent="1pct", valid="1pct/valid", flat=False):
    for label in range(classes):
        other, own = (label + 1) % classes, "" if flat else str(label)
        for number in range(3):
            image(root / percent / "align" / str(label) / f"{number}_{label}_{label}.png")
        image(root / percent / "conflict" / str(label) / f"a_b_9_{label}_{other}.png")
        for group in (label, other):
            image(root / valid / f"v_{label}_{group}.png")
            image(root / "test" / own / f"t_{label}_{group}.png")


def bar_arranged(root):
    folders = ("train/align", "train/conflict/1pct", "train/conflict/5pct", "valid", "test")
    for label in range(6):
        for count, folder in enumerate(folders, 1):
            for number in range(6 - count):
                image(root / folder / str(label) / f"{count}{number}_{label}_-1.png")


def lff_arrays(folder, side):
    for split, count in (("train", 30), ("valid", 20)):
        (folder / split).mkdir(parents=True)
        np.save(
            folder / split / "images.npy",
            np.random.RandomState(0).randint(256, size=(count, side, side, 3), dtype=np.uint8),
        )
        np.save(
            folder / split / "attrs.npy",
            np.uint8([[row % 10, (row + (row < 3)) % 10] for row in range(count)]),
        )


def waterbirds(root):
    rows = [
        [row, f"00{row % 3}.Bird/{row}.jpg", row % 2, row // 4 % 3, row // 2 % 2, "/o/x.jpg"]
        for row in range(24)
    ]
    table(root / "metadata.csv", [["img_id", "img_filename", "y", "split", "place", "place_filename"], *rows])
    for row in rows:
        image(root / row[1])


def celeba(root, kaggle=False):
    names = [f"{row:06}.jpg" for row in range(24)]
    attributes = [
        [name, -1, 1 if row % 3 == 0 else -1, 1 if row % 2 else -1] for row, name in enumerate(names)
    ]
    partitions = [[name, row // 8] for row, name in enumerate(names)]
    for name in names:
        image(root / "img_align_celeba" / ("img_align_celeba" if kaggle else "") / name)
    if kaggle:
        table(root / "list_attr_celeba.csv", [["image_id", "Bald", "Blond_Hair", "Male"], *attributes])
        table(root / "list_eval_partition.csv", [["image_id", "partition"], *partitions])
        return
    for name, lines in (
        ("attr_celeba", [[24], ["Bald", "Blond_Hair", "Male "], *attributes]),
        ("eval_partition", partitions),
    ):
        (root / f"list_{name}.txt").write_bytes(
            b"".join("  ".join(map(str, line)).encode() + b"\r\n" for line in lines)
        )


def papila(root):
    names = [None, "Age", "Gender", "Diagnosis"]
    for eye in ("OD", "OS"):
        rows = [[f"#{row:03}", 40 + row, row % 2, row // 2 % 3] for row in range(2, 42)]
        table(root / "ClinicalData" / f"patient_data_{eye.lower()}.xlsx", [names, names, ["ID"], *rows])
        for row in range(2, 42):
            image(root / "FundusImages" / f"RET{row:03}{eye}.jpg")
            image(root / "ExpertsSegmentations" / f"Opht_cont_RET{row:03}{eye}.jpg")


def ham10000(root):
    rows = [
        [
            f"HAM_{row // 2:07}",
            f"ISIC_{row:07}",
            ("nv", "mel")[row // 2 % 2],
            5.0 * (row // 4),
            ("male", "female")[row // 4 % 2],
        ]
        for row in range(80)
    ]
    table(root / "HAM10000_metadata.csv", [["lesion_id", "image_id", "dx", "age", "sex"], *rows])
    for row in range(80):
        image(root / f"HAM10000_images_part_{1 + row // 40}" / f"ISIC_{row:07}.jpg")


def chexpert(root):
    rows, people = (
        [["Path", "Sex", "Age", "Frontal/Lateral", "No Finding"]],
        [["PATIENT", "PRIMARY_RACE", "ETHNICITY"]],
    )
    for number in range(40):
        patient, sex = f"patient{number:05}", "Unknown" if number == 0 else ("Male", "Female")[number % 2]
        race = ("White, non-Hispanic", "Black or African American", "Asian", "Other", "White")[number % 5]
        people.append([patient, race, "Hispanic/Latino" if number == 4 else "Non-Hispanic/Non-Latino"])
        for study, view in ((1, "frontal"), (1, "lateral"), (2, "frontal")):
            inside = f"train/{patient}/study{study}/view1_{view}.jpg"
            rows.append(
                [f"CheXpert-v1.0-small/{inside}", sex, 41 + number, view.title(), "1.0" if study == 1 else ""]
            )
            image(root / "chexpert renamed" / inside, colour=(number, study, 0))
    table(root / "chexpert renamed" / "train.csv", rows)
    table(root / "CHEXPERT DEMO.xlsx", people)


OWN = {"image": "file", "label": "diagnosis", "attribute": "site", "patient": "patient"}


def own_rows(count=60):
    """Mostly, naevi come from Zürich and carcinomas from Oslo."""
    rows = [["file", "diagnosis", "site", "age", "patient"]]
    for row in range(count):
        label = row // 2 % 2
        site = ("Zürich", "Oslo")[label if row // 4 % 5 else 1 - label]
        rows.append([f"scans/{row}.png", ("naevus", "carcinoma")[label], site, 30.5 + row, f"{row // 2:03}"])
    return rows


def own(root, count=60):
    table(root / "table.csv", own_rows(count))
    for row in range(count):
        image(root / "scans" / f"{row}.png", colour=(row, 0, 0))
    return OWN | {"path": str(root / "table.csv")}


def clinic(root, count=240, seed=0):
    """Two images for each patient. Malignant ones are a little redder, and one age is missing."""
    random, rows = np.random.RandomState(seed), [["file", "dx", "sex", "age", "site", "patient"]]
    for row in range(count):
        person = row // 2
        dx, age = ("mel", "nv", "nv", "bcc", "bkl")[person % 5], 20 + person * 7 % 60 if person != 3 else ""
        sex, site = ("Female", "Male")[person // 5 % 2], ("back", "face", "foot")[person % 3]
        rows.append([f"Scans/Img_{seed}_{row}.png", dx, sex, age, site, f"Pat-{seed}-{person:03}"])
        red = 30 * (dx in ("mel", "bcc"))
        image(root / rows[-1][0], colour=(random.randint(80) + red, row % 256, seed))
    table(root / "table.csv", rows)
    labels = {"malignant": ["mel", "bcc"], "benign": ["nv", "bkl"]}
    return OWN | {"path": str(root / "table.csv"), "label": "dx", "attribute": "sex", "labels": labels}


def class_folders(root, classes=("naevus", "carcinoma"), count=20):
    for name in classes:
        for row in range(count):
            image(
                root / name / f"{name} {row}.png",
                colour=zlib.crc32(f"{root.name}{name}{row}".encode()) % 2**24,
            )
    return {"path": str(root)}


def adult(root, count=60):
    """As UCI has it: no header, a remark above the test rows, and a full stop after their labels."""
    root.mkdir(parents=True)
    for name, opening, ending in (("adult.data", "", ""), ("adult.test", "|1x3 Cross validator\n", ".")):
        lines = (
            f"{20 + row % 15}, {'?' if row == 7 else 'Private'}, {1000 * row}, Masters, 14, Divorced, "
            "Sales, Wife, White, "
            f"{('Male', 'Female')[row // 2 % 2]}, 0, 0, 40, Peru, {('<=50K', '>50K')[row % 2]}{ending}\n"
            for row in range(count)
        )
        (root / name).write_text(opening + "".join(lines) + "\n")


def everything(root):
    """Gives a sweep's entry for each dataset but the two that need no layout."""
    cifar(root / "cifar-10-batches-py", binary=False)
    align_conflict(root / "bffhq", 2, valid="valid", flat=True)
    align_conflict(root / "dogs_and_cats", 2)
    align_conflict(root / "cmnist", 10)
    align_conflict(root / "cifar10c", 10, valid="1pct/valid/0")
    bar_arranged(root / "bar")
    lff_arrays(root / "ColoredMNIST-Skewed0.01-Severity4", 28)
    lff_arrays(root / "CorruptedCIFAR10-Type0-Skewed0.01-Severity4", 32)
    waterbirds(root / "waterbird_complete95_forest2water2")
    celeba(root / "celeba")
    papila(root / "PapilaDB-PAPILA-17f8fa")
    ham10000(root / "skin-cancer-mnist-ham10000")
    chexpert(root)
    at_one = [
        "corrupted_cifar10",
        "bffhq",
        "dogs_and_cats",
        "bar",
        "colored_mnist_disent",
        "corrupted_cifar10_disent",
    ]
    at_one += ["colored_mnist_lff", "corrupted_cifar10_lff"]
    as_they_are = [
        "waterbirds",
        "celeba",
        "papila",
        "ham10000",
        "chexpert",
        {"name": "csv", **own(root / "mine")},
        {"name": "folder", **class_folders(root / "sorted")},
    ]
    return [*({"name": name, "bias_ratios": "1%"} for name in at_one), *as_they_are]


def encoded(picture, kind="PNG", **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()
