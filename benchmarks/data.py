"""How data preparation scales: `python benchmarks/data.py`. Needs Linux, 5 GB of disk and no dataset.

Images are synthetic, since what they show does not change the work.
"""

import io
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ncray.config.inputs import InputSettings
from ncray.config.trial import Settings
from ncray.core.distributed import DistributedContext
from ncray.core.locations import Locations
from ncray.data import DATASETS
from ncray.data.splits import Data
from ncray.store.trial_folder import TrialFolder
from ncray.training.trainer import Trainer, Worker

RANDOM = np.random.RandomState(0)
ROWS, SIDE = 2_000, 224


def corruption(scratch: Path) -> None:
    folder = scratch / "cifar-10-batches-bin"
    folder.mkdir()
    for name in (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"):
        records = RANDOM.randint(256, size=(10_000, 3073), dtype=np.uint8)
        records[:, 0] = np.arange(10_000) % 10
        records.tofile(folder / f"{name}.bin")
    for kind in (0, 1):
        start = time.perf_counter()
        dataset = DATASETS.build(
            {"name": "corrupted_cifar10", "type": kind}, Locations(scratch, scratch / "cache")
        )
        images = sum(
            len(split.inputs())
            for split in dataset.load(0.01, 0, InputSettings(image_size=32)).splits.values()
        )
        print(f"Corrupted CIFAR-10, type {kind}: {images:,} images in {time.perf_counter() - start:.1f} s")


def own_data(folder: Path, rows: int) -> dict[str, str]:
    folder.mkdir()
    lines = ["image,label,group,patient"]
    for row in range(rows):
        small = Image.fromarray(RANDOM.randint(256, size=(8, 8, 3), dtype=np.uint8))
        small.resize((320, 320), Image.Resampling.BILINEAR).save(buffer := io.BytesIO(), "JPEG")
        (folder / f"{row}.jpg").write_bytes(buffer.getvalue())
        lines.append(f"{row}.jpg,{row % 2},{row % 3},{row // 3}")
    (folder / "table.csv").write_text("\n".join(lines))
    columns = {"image": "image", "label": "label", "attribute": "group", "patient": "patient"}
    return {"name": "csv", "path": str(folder / "table.csv"), **columns}


def prepare(entry: dict[str, str], locations: Locations) -> tuple[float, Data]:
    start = time.perf_counter()
    data = DATASETS.build(entry, locations).load(None, 0, InputSettings(image_size=SIDE))
    return time.perf_counter() - start, data


def private_megabytes_of_a_trial(entry: dict[str, str], locations: Locations) -> float:
    """The most anonymous memory after any epoch. Mapped pages are the kernel's, which can drop them."""
    torch.set_num_threads(1)
    train = {"model": {"name": "mlp"}, "image_size": SIDE, "epochs": 2, "batch_size": 64}
    settings = Settings.model_validate(
        {"dataset": entry, "bias_ratio": None, "method": {"name": "vanilla"}, "train": train}
    )
    readings = []

    def note(record: object) -> None:
        readings.extend(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text()))

    folder, dist = TrialFolder(Path(entry["path"]).parent / ".trial"), DistributedContext(torch.device("cpu"))
    folder.path.mkdir()
    Trainer(settings, 0, prepare(entry, locations)[1], folder, Worker(dist, note)).run()
    return max(map(int, readings)) / 1000


def scaling(scratch: Path) -> None:
    locations, measured = Locations(None, scratch / "cache"), []
    for rows in (ROWS, 10 * ROWS):
        entry = own_data(scratch / str(rows), rows)
        (first, _), (again, _) = prepare(entry, locations), prepare(entry, locations)
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            memory = fresh.apply(private_megabytes_of_a_trial, (entry, locations))
        measured.append((first, again, memory))
        print(
            f"{rows:,} images, {rows * SIDE**2 * 3 / 1e6:,.0f} MB decoded: prepared in {first:.1f} s, "
            f"opened again in {again:.2f} s, worker's private memory {memory:,.0f} MB"
        )
    ratios = np.divide(measured[1], measured[0])
    print(
        "Ten times the rows: preparing ×{:.1f}, opening again ×{:.1f}, private memory ×{:.2f}".format(*ratios)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        corruption(Path(name))
        scaling(Path(name))
