"""The two benchmarks of Sagawa et al. (ICLR 2020), with their official splits."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from ncray.core.options import ComponentConfig
from ncray.data.datasets import recipes
from ncray.data.datasets.from_table import TableDataset, TableOptions, truncation_notes
from ncray.data.files.tree import Tree, stem_and_suffix
from ncray.data.images.resizing import Resizing
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.tables.reader import Record, TableReader, Unique

_SPLITS = {"0": "train", "1": "val", "2": "test"}
_ZERO_ONE, _SIGNS = {"0": 0, "1": 1}, {"-1": 0, "0": 0, "1": 1}


def _recipes(standard: recipes.Recipe) -> dict[str, recipes.Recipe]:
    return {"default": standard, "standard": standard, "medical": recipes.medical(["none"])}


class Waterbirds(TableDataset):
    """Waterbirds: the kind of bird, with the background as the shortcut."""

    name, folder_pattern, ratios = "waterbirds", "waterbird", (None,)
    download_hint = "It is waterbird_complete95_forest2water2.tar.gz, from nlp.stanford.edu/data/dro."
    recipes = _recipes(recipes.standard(crop=0.875, random_crop=False, lr=1e-3, epochs=300, guesser_epochs=2))

    def read(self, tree: Tree, request: Request) -> Listing:
        listing = Listing(("landbird", "waterbird"), ("land", "water"), aligned_group=(0, 1))
        images = Unique("image")
        path = tree.first_of("metadata.csv")
        for record in self.reader(listing).read(path, ["img_filename", "y", "split", "place"]):
            name = images.add(record, record.text("img_filename").replace("\\", "/"))
            label, group = (record.one_of(column, _ZERO_ONE) for column in ("y", "place"))
            split = record.one_of("split", _SPLITS)
            listing.rows.append(ListedSample(name, tree.image(name), label, group, split, record=record))
        listed = (stem_and_suffix(row.name)[0].rpartition("/")[2] for row in listing.rows)
        listing.notes += truncation_notes(
            path.name, listed, "images", tree.named(r"[0-9]{3}\.[^/]+/(?P<name>[^/]+)")
        )
        return listing


class CelebA(TableDataset):
    """CelebA: blond hair, with gender as the shortcut."""

    name, folder_pattern, root_marker, ratios = "celeba", "celeb-?a", "list_attr_celeba.*", (None,)
    download_hint = (
        "It is at mmlab.ie.cuhk.edu.hk/projects/CelebA.html, and on Kaggle as jessicali9530/celeba-dataset."
    )
    recipes = _recipes(
        recipes.standard(lr=1e-4, epochs=50, guesser_epochs=1) | {"dataset": {"centre_crop": True}}
    )

    class Options(TableOptions):
        # The middle 178 × 178 pixels are used. Otherwise the whole 178 × 218 image is squeezed.
        centre_crop: bool = Field(False, exclude_if=lambda wanted: not wanted)

    @classmethod
    def resizing(cls, entry: ComponentConfig) -> Resizing:
        return "middle of file" if entry.get("centre_crop") else "file"

    def read(self, tree: Tree, request: Request) -> Listing:
        # Blond men are the rare cell, so blond goes with group 0.
        listing = Listing(("not blond", "blond"), ("female", "male"), aligned_group=(1, 0))
        listing.is_square = self.options.centre_crop
        reader = self.reader(listing)
        partitions = tree.first_of("list_eval_partition.txt", "list_eval_partition.csv")
        split_of = {
            name: record.one_of("partition", _SPLITS)
            for name, record in _by_image(reader, partitions, ["partition"])
        }
        attributes = tree.first_of("list_attr_celeba.txt", "list_attr_celeba.csv")
        for name, record in _by_image(reader, attributes, ["Blond_Hair", "Male"]):
            if name not in split_of:
                raise record.fault(f"{name} is not in {partitions.name}, which has {len(split_of):,} rows")
            file = tree.image(f"img_align_celeba/{name}")  # The unaligned images have the same names.
            label, group = (record.one_of(column, _SIGNS) for column in ("Blond_Hair", "Male"))
            listing.rows.append(ListedSample(name, file, label, group, split_of[name], record=record))
        listed = [row.name for row in listing.rows]
        stems = [stem_and_suffix(name)[0] for name in listed]
        images = tree.named("img_align_celeba/(?P<name>[0-9]+)")
        listing.notes += truncation_notes(
            attributes.name, listed, f"rows of {partitions.name}", split_of
        ) or truncation_notes(attributes.name, stems, "images", images)
        return listing


def _by_image(reader: TableReader, path: Path, columns: list[str]) -> Iterator[tuple[str, Record]]:
    columns, images = ["image_id", *columns], Unique("image")
    records = (reader.read_words if ".txt" in path.name.lower() else reader.read)(path, columns)
    return ((images.add(record, record.text("image_id").lower()), record) for record in records)
