"""Each method's defaults by dataset, optimiser and ratio. `docs/reference/methods.md` has this table.

A row's `options` apply wherever it matches, and a later row wins. Its `authors` settings replace the recipe's
under `settings: authors`. Whatever the sweep states wins over both.
"""

from collections import ChainMap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from ncray.config.trial import Settings
from ncray.core.errors import InputError
from ncray.core.options import ComponentConfig, is_built_in
from ncray.core.text import percent
from ncray.data import DATASETS
from ncray.data.splits import Data
from ncray.methods import METHODS
from ncray.methods.afr import Afr
from ncray.methods.biascon import BiasCon
from ncray.methods.disent import DisEnt
from ncray.methods.dpr import Dpr
from ncray.methods.end import EnD
from ncray.methods.etf_debias import EtfDebias
from ncray.methods.group_dro import GroupDro
from ncray.methods.jtt import Jtt
from ncray.methods.lff import LfF
from ncray.methods.logit_correction import LogitCorrection
from ncray.methods.sd import ShortcutDebiasing
from ncray.methods.selecmix import SelecMix
from ncray.models import MODELS
from ncray.plugin import AuthorsOptions, Method
from ncray.plugin.tie import least_precision


@dataclass(frozen=True)
class Authors:
    """The training settings that a method's authors used on a dataset."""

    train: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)  # Method options that suit only this `train`.
    # True if the method fails on a pretrained ResNet-50 without this weight decay. These settings are then
    # the default on that model.
    are_needed: bool = False


@dataclass(frozen=True)
class Row:
    """A method's defaults, and where they apply. An empty `datasets`, `optimizers` or `ratios` means any."""

    method: type[Method]
    datasets: Collection[str] = ()
    optimizers: Collection[str] = ()
    ratios: Collection[float] = ()
    options: dict[str, Any] = field(default_factory=dict)
    authors: Authors | None = None


_MNIST = ("colored_mnist", "colored_mnist_lff", "colored_mnist_disent")
_CIFAR = ("corrupted_cifar10", "corrupted_cifar10_lff", "corrupted_cifar10_disent")
_PHOTOGRAPHS = ("bffhq", "dogs_and_cats", "bar", "celeba")
_ADAM, _SGD = ("adam", "adamw"), ("sgd",)
# Halfway between a coin toss and a perfect shortcut. ETF-Debias's benchmarks have 0.95 or more.
_STRONG_PRECISION = 0.75


def _adam(lr: float, batch_size: int = 256, **more: Any) -> Authors:
    train = {"optimizer": "adam", "lr": lr, "weight_decay": 0, "schedule": None, "batch_size": batch_size}
    return Authors(train | more)


def _strong_decay(weight_decay: float, batch_size: int, **options: Any) -> Authors:
    train = _adam(1e-5, batch_size, optimizer="sgd", weight_decay=weight_decay).train
    return Authors(train, options, are_needed=True)


ROWS = (
    Row(LfF, (*_MNIST, *_CIFAR), authors=_adam(1e-3)),
    Row(DisEnt, _MNIST, authors=_adam(1e-2, input_scale=1 / 255)),  # This rate suits only this input scale.
    Row(DisEnt, _CIFAR, ratios=[0.005], options={"lambda_dis": 1}, authors=_adam(5e-4)),
    Row(DisEnt, _CIFAR, ratios=[0.01, 0.02], options={"lambda_dis": 5}, authors=_adam(1e-3)),
    Row(DisEnt, _CIFAR, ratios=[0.05], options={"lambda_dis": 1}, authors=_adam(1e-3)),
    Row(DisEnt, ["bffhq"], options={"lambda_dis": 2, "lambda_swap": 0.1, "lr_factor": 0.1}),
    Row(DisEnt, ["bffhq"], authors=_adam(1e-4, 64)),
    Row(DisEnt, ["dogs_and_cats", "bar"], options={"lambda_dis": 1, "lr_factor": 0.1}),
    # Adam cancels the scale of a loss that alone trains a branch or a head. Under SGD the scale acts as a
    # learning rate.
    Row(DisEnt, optimizers=_SGD, options={"lambda_dis": 1}),
    Row(BiasCon, optimizers=_SGD, options={"balance_head": False}),
    Row(ShortcutDebiasing, optimizers=_SGD, options={"unit_length": True}),
    # EnD is much weaker at length 1 than at length 8, because under SGD its head stays too small.
    Row(EnD, optimizers=_SGD, options={"length": 8}),
    # At 0.1, EnD learns the corruptions as vanilla does. These values did best on validation data.
    Row(EnD, _CIFAR, _SGD, options={"alpha": 3, "beta": 10}),
    Row(BiasCon, ["celeba"], options={"cap": 30}),
    # The authors' auxiliary rates. At the main network's rate, SelecMix falls below vanilla on Colored MNIST
    # at 5%, because its auxiliary network learns too slowly.
    Row(SelecMix, _MNIST, _ADAM, options={"auxiliary_lr": 0.01}),
    Row(SelecMix, _MNIST, _ADAM, ratios=[0.05], options={"auxiliary_lr": 0.02}),
    Row(SelecMix, _CIFAR, _ADAM, options={"auxiliary_lr": 0.001}),
    Row(SelecMix, ["bffhq"], _SGD, ratios=[0.005], options={"auxiliary_lr": 0.4}),
    # On these benchmarks the errors are mostly conflicting samples, so they may outnumber the others.
    Row(
        Jtt, (*_MNIST, *_CIFAR, *_PHOTOGRAPHS, "colored_digits", "multi_color_mnist"), options={"copies": 50}
    ),
    # On Adult most errors lie where the classes overlap. These values did best on validation data.
    Row(Jtt, ["adult"], options={"copies": 1}),
    Row(Dpr, ["adult"], options={"temperature": 3}),
    # At 1, DPR draws little but the images against one colour, and learns the other.
    Row(Dpr, ["multi_color_mnist"], options={"temperature": 3}),
    # Without the strong weight decay, so long a first training would leave JTT no errors to upweight.
    Row(Jtt, ["waterbirds"], options={"copies": 100}, authors=_strong_decay(1.0, 64, first_share=0.2)),
    Row(Jtt, ["celeba"], authors=_strong_decay(0.1, 64)),
    Row(GroupDro, ["waterbirds"], authors=_strong_decay(1.0, 128)),
    Row(GroupDro, ["celeba"], authors=_strong_decay(0.1, 128)),
    Row(Afr, ["celeba"], options={"gamma": 1.44, "anchor": 0.001, "steps": 1000, "refit_lr": 0.02}),
    Row(
        LogitCorrection,
        ["waterbirds"],
        options={"q": 0.8, "temperature": 0.1, "ramp": 50 / 300, "guesser_weight": 2},
    ),
)


def with_method_defaults(raw: dict[str, Any], stated: Any) -> dict[str, Any]:
    """Return `raw` with the method's default options and, where they apply, its authors' settings.

    `raw` is laid out like `Settings`. `stated` is the sweep's `train:` section, or a list of those sections.
    """
    sections = [each or {} for each in (stated if isinstance(stated, list) else [stated])]
    method_options = METHODS.options(raw["method"])
    if isinstance(method_options, AuthorsOptions):
        if method_options.settings == "authors":
            raw = _with_authors(raw, sections)
        elif "settings" not in raw["method"] and _needs_authors(Settings.parse(raw, ""), sections):
            # The sweep did not ask for the authors' settings, so whatever any section states wins.
            raw = _with_authors(raw, [dict(ChainMap(*sections))])
    settings = Settings.parse(raw, "")
    options = {name: value for row in _matching(settings) for name, value in _inherited(row, settings)}
    return raw | {"method": options | raw["method"]}


def suited_to(data: Data, settings: Settings, notes: list[str]) -> Settings:
    """Return the settings with the defaults that depend on the training data, and say so in `notes`."""
    method, options = METHODS[settings.method["name"]], METHODS.options(settings.method)
    if not (isinstance(options, EtfDebias.Options) and method.step is EtfDebias.step):
        return settings
    if options.target or options.tie or options.groups == "guessed" or data.bias_labels == "none":
        return settings
    if least_precision(data) >= _STRONG_PRECISION:
        return settings
    notes.append(
        f"On {settings.dataset['name']}, {method.name} has `target: label` where the shortcut is right for "
        f"under {_STRONG_PRECISION:.0%} of the training samples that it assigns to some class."
    )
    return settings.model_copy(update={"method": settings.method | {"target": "label"}})


def suited_like(full: ComponentConfig, variant: Settings) -> Settings:
    """Give an ablation's variant what `suited_to` chose for the full method."""
    if full.get("target") != "label" or not issubclass(METHODS[full["name"]], EtfDebias):
        return variant
    return variant.model_copy(update={"method": METHODS.resolve({"target": "label"} | variant.method)})


def caveats(settings: Settings) -> Iterator[str]:
    """What a table must say of a method that runs without what it is known to need."""
    authors = _authors(settings)
    if authors and authors.are_needed and settings.train.weight_decay < authors.train["weight_decay"] / 10:
        yield "it trains without the strong weight decay that its authors found it to need"


def _matching(settings: Settings) -> Iterator[Row]:
    dataset = DATASETS[settings.dataset["name"]]
    name = None if dataset.plugins else dataset.name  # A plug-in may have a built-in's name.
    for row in ROWS:
        asked = (
            (name, row.datasets),
            (settings.train.optimizer, row.optimizers),
            (settings.bias_ratio, row.ratios),
        )
        if all(value in among or not among for value, among in asked):
            yield row


def _inherited(row: Row, settings: Settings) -> Iterator[tuple[str, Any]]:
    """Yield the row's options that apply to the trial's method.

    A subclass of the row's method gets them too, so that it is compared fairly, except where it changes an
    option's default.
    """
    method = METHODS[settings.method["name"]]
    for name, value in row.options.items() if issubclass(method, row.method) else ():
        declared = method.Options.model_fields.get(name)
        if declared and declared.default == row.method.Options.model_fields[name].default:
            yield name, value


def _authors(settings: Settings) -> Authors | None:
    method = _built_in_base(settings)
    return next((row.authors for row in _matching(settings) if row.authors and row.method is method), None)


def _built_in_base(settings: Settings) -> type:
    """The method's nearest built-in class. A plug-in that extends a built-in method has the same needs."""
    return next(base for base in METHODS[settings.method["name"]].__mro__ if is_built_in(base))


def _needs_authors(settings: Settings, sections: list[dict[str, Any]]) -> bool:
    """Whether the authors' settings apply although the sweep does not ask for them.

    Their weight decay suits only their rate and network, so a sweep that chooses another keeps its settings.
    """
    authors, model = _authors(settings), settings.train.model
    if not (authors and authors.are_needed):
        return False
    is_stated = any(name in each for each in sections for name in ("lr", "weight_decay"))
    is_theirs = (
        model["name"] == "resnet50" and bool(model.get("pretrained")) and not MODELS.adaptation(model).freeze
    )
    return is_theirs and settings.train.optimizer == "sgd" and not is_stated


def _with_authors(raw: dict[str, Any], sections: list[dict[str, Any]]) -> dict[str, Any]:
    """Return `raw` with the authors' settings, except for those that the sweep's `train:` sections state."""
    settings = Settings.parse(raw, "")
    if (authors := _authors(settings)) is None:
        raise InputError(_lack_of_authors(settings))
    train = {
        name: value for name, value in authors.train.items() if not all(name in each for each in sections)
    }
    for name in (name for name in train if any(name in each for each in sections)):
        raise InputError(
            f"{settings.method['name']} has `settings: authors`, so give {name} in every entry of the list "
            "`train`, or in none"
        )
    changes = {
        "method": authors.options | raw["method"] | {"settings": "authors"},
        "train": raw["train"] | train,
    }
    if authors.are_needed and settings.guesser:
        # At the authors' low rate a guesser would learn nothing, so it keeps the other methods' settings.
        usual = settings.train.model_dump(include=train.keys() - {"schedule"})
        kept = {name: value for name, value in usual.items() if value != train[name]}
        changes["guesser"] = raw["guesser"] | {"train": kept | raw["guesser"]["train"]}
    return raw | changes


def _lack_of_authors(settings: Settings) -> str:
    method, dataset = METHODS[settings.method["name"]], settings.dataset["name"]
    rows = [row for row in ROWS if row.authors and row.method is _built_in_base(settings)]
    ratios = [percent(each) for row in rows if dataset in row.datasets for each in row.ratios]
    known = ratios or list(dict.fromkeys(name for row in rows for name in row.datasets))
    where = f"{dataset} at {percent(settings.bias_ratio)}" if ratios else dataset
    others = f" They have some for {', '.join(known)}." if known else ""
    return f"method {method.name}: its authors give no settings for {where}.{others}"
