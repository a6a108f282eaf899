"""The two benchmarks of Sagawa et al. (ICLR 2020), with their official splits."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from ncray.data import recipes
from ncray.data.listed import Listed, Listing, Sample
from ncray.data.sources.table_reader import Record, Unique, read_table, read_words
from ncray.data.sources.tree import Tree

_SPLITS = {"0": "train", "1": "val", "2": "test"}
_ZERO_ONE, _SIGNS = {"0": 0, "1": 1}, {"-1": 0, "0": 0, "1": 1}


class Waterbirds(Listed):
    """Waterbirds: the kind of bird, with the background as the shortcut."""

    name, folder_pattern, ratios = "waterbirds", "waterbird", (None,)
    download_hint = "It is waterbird_complete95_forest2water2.tar.gz, from nlp.stanford.edu/data/dro."
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        listing, images = Listing(("landbird", "waterbird"), ("land", "water"), (0, 1)), Unique("image")
        for record in read_table(tree.first_of("metadata.csv"), ["img_filename", "y", "split", "place"]):
            name = images.add(record, record.text("img_filename").replace("\\", "/"))
            label, group = (record.one_of(column, _ZERO_ONE) for column in ("y", "place"))
            listing.rows.append(Sample(name, tree.image(name), label, group, record.one_of("split", _SPLITS)))
        return listing


class CelebA(Listed):
    """CelebA: blond hair, with gender as the shortcut."""

    name, folder_pattern, root_marker, ratios = "celeba", "celeb-?a", "list_attr_celeba.*", (None,)
    download_hint = (
        "It is at mmlab.ie.cuhk.edu.hk/projects/CelebA.html, and on Kaggle as jessicali9530/celeba-dataset."
    )
    recipes: ClassVar = {"default": recipes.medical(["none"])}

    def read(self, tree: Tree, ratio: float | None) -> Listing:
        partitions = tree.first_of("list_eval_partition.txt", "list_eval_partition.csv")
        split_of = {
            name: record.one_of("partition", _SPLITS) for name, record in _by_image(partitions, ["partition"])
        }
        # Blond men are the rare cell, so blond goes with group 0.
        listing = Listing(("not blond", "blond"), ("female", "male"), aligned_group=(1, 0))
        attributes = tree.first_of("list_attr_celeba.txt", "list_attr_celeba.csv")
        for name, record in _by_image(attributes, ["Blond_Hair", "Male"]):
            if name not in split_of:
                raise record.fault(f"{name} is not in {partitions.name}")
            file = tree.image(f"img_align_celeba/{name}")  # The unaligned images have the same names.
            label, group = (record.one_of(column, _SIGNS) for column in ("Blond_Hair", "Male"))
            listing.rows.append(Sample(name, file, label, group, split_of[name]))
        return listing


def _by_image(path: Path, columns: list[str]) -> Iterator[tuple[str, Record]]:
    columns, images = ["image_id", *columns], Unique("image")
    records = read_words(path, columns) if path.suffix.lower() == ".txt" else read_table(path, columns)
    return ((images.add(record, record.text("image_id").lower()), record) for record in records)
