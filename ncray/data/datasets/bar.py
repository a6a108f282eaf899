"""Biased Action Recognition (Nam et al., 2020), and BiasEnsemble's arrangement of it.

No image has a place label. All that is known is whether its place is the typical one for its action. As in
BiasEnsemble's loader, the group equals the label if the place is typical, and the next label otherwise.
"""

import re
from typing import ClassVar

from ncray.core.errors import InputError, MissingData
from ncray.data.dataset import Facts
from ncray.data.datasets import align_conflict, recipes
from ncray.data.datasets.from_files import FileDataset, FileOptions
from ncray.data.files.tree import IMAGE, Tree
from ncray.data.loading.listing import ListedSample, Listing, Request
from ncray.data.splits import UNKNOWN, BiasLabels

ACTIONS = ("climbing", "diving", "fishing", "racing", "throwing", "pole vaulting")


def _group(label: int, typical: bool) -> int:
    return label if typical else (label + 1) % len(ACTIONS)


class Bar(FileDataset):
    """Biased Action Recognition: the original at ratio none, or BiasEnsemble's arrangement at 1% and 5%."""

    name, folder_pattern, headline, ratios = "bar", r"bar($|[-_. ])", "acc", (None, 0.01, 0.05)
    download_hint = f"The original is github.com/alinlab/BAR. For 1% and 5%: {align_conflict.BIAS_ENSEMBLE}"
    _pretrained: ClassVar = {"name": "resnet18", "pretrained": "IMAGENET1K_V1"}
    recipes: ClassVar = {
        "default": recipes.photographs(["none"], epochs=1600, model=_pretrained, lr=1e-5)
        | {"select": "val/acc"}
    }

    class Options(FileOptions):
        stand_in_labels: bool = False

    @property
    def _bias_labels(self) -> BiasLabels:
        return "stand-in" if self.options.stand_in_labels else "none"

    def expected_facts(self) -> Facts:
        return Facts(bias_labels=self._bias_labels)

    def read(self, tree: Tree, request: Request) -> Listing:
        listing = Listing(
            ACTIONS, [f"place of {action}" for action in ACTIONS], aligned_group=tuple(range(len(ACTIONS)))
        )
        listing.rows = self._original(tree) if request.ratio is None else self._arranged(tree, request.ratio)
        listing.held_out = {"val": 0.1}
        return listing

    def _original(self, tree: Tree) -> list[ListedSample]:
        """The original release's samples. Training images have typical places, and test images do not."""
        rows: dict[str, ListedSample] = {}
        for path, match in tree.matching(f"(?P<split>train|test)/(?P<action>[^/]+)_[0-9]+{IMAGE}").items():
            action = re.sub("_|%20", " ", match["action"].lower())
            training = match["split"].lower() == "train"
            if action not in ACTIONS:
                raise InputError(f"{path} should be named after one of BAR's actions: {', '.join(ACTIONS)}")
            label, name = ACTIONS.index(action), f"{match['split']}/{path.name}"
            if name in rows:
                raise InputError(
                    f"bar has {name} twice, as {rows[name].file} and {path}. Name one copy with `path`."
                )
            rows[name] = ListedSample(
                name, path, label, _group(label, training), None if training else "test"
            )
        if not rows:
            raise MissingData(
                "images such as train/climbing_0.jpg (BiasEnsemble's copy needs bias_ratios: [1%, 5%])"
            )
        return list(rows.values())

    def _arranged(self, tree: Tree, ratio: float) -> list[ListedSample]:
        """The samples of BiasEnsemble's arrangement at this ratio."""
        matches = tree.matching(f"train/conflict/{align_conflict.PERCENT_FOLDER}/.*{IMAGE}")
        root = align_conflict.release_root(self.name, matches, ratio)
        conflicting = f"train/conflict/{re.escape(align_conflict.percent_folder(ratio))}"
        folders = {
            "train/align": ("train", True),
            conflicting: ("train", False),
            "valid": ("val", None),
            "test": ("test", False),
        }
        rows = []
        for folder, (split, typical) in folders.items():
            for name, path in align_conflict.required_images(tree, root, folder).items():
                label, _ = align_conflict.fields(path, len(ACTIONS))
                group = UNKNOWN if typical is None else _group(label, typical)
                rows.append(ListedSample(name, path, label, group, split))
        return rows
