"""Which trials get a bias guesser, and with what settings."""

from collections.abc import Iterator
from typing import Any

from ncray.config.train import Train
from ncray.config.trial import SHARED_WITH_GUESSER, Guessing, Settings
from ncray.core.errors import InputError
from ncray.core.options import canonical
from ncray.guessers import GUESSERS, guesser_settings
from ncray.methods import METHODS
from ncray.optim.schedules import SCHEDULES
from ncray.plugin.options import GuessOptions, needs_guess
from ncray.scoring.names import GUESSED
from ncray.store.plan import flatten
from ncray.sweep import axes
from ncray.sweep.search.distributions import Distribution, filled, found_in
from ncray.sweep.sweep_file import as_list, merge

_ON, _OFF = ("true", "yes", "on"), ("none", "false", "no", "off")


def is_asked_for(stated: dict[str, Any]) -> bool:
    """Whether the block's `guesser:` asks for a guesser."""
    return canonical(stated.get("guesser")) not in _OFF


def marked(recipe: dict[str, Any], stated: dict[str, Any]) -> list[dict[str, Any]]:
    """The `guesser:` section as an axis of the grid. `settled` later drops a guesser that nothing needs."""
    entries = []
    for given in as_list(stated["guesser"], "guesser") if is_asked_for(stated) else [True]:
        section = given if isinstance(given, dict) else {} if canonical(given) in _ON else {"name": given}
        entry = recipe | section | {"train": merge(recipe.get("train", {}), section.get("train") or {})}
        train = axes.mark_axes(entry.pop("train"), Train, "train")
        if _has_distribution(train):
            raise InputError("guesser: its settings cannot be searched, because candidates share one guesser")
        entries.append(axes.mark_axes(entry, Guessing, "guesser") | {"train": train})
    return entries


def _has_distribution(tree: Any) -> bool:
    """Search the tree without expanding it, because the grid has not been counted yet and may be huge."""
    if isinstance(tree, dict | list):
        return any(map(_has_distribution, tree.values() if isinstance(tree, dict) else tree))
    return isinstance(tree, Distribution)


def held_fixed(raw: dict[str, Any]) -> dict[str, Any]:
    """The `guesser:` section that a search's candidates share, with searched settings at their middle."""
    space = found_in({"train": raw["train"]})
    middle = filled({"train": raw["train"]}, {name: each.middle for name, each in space.items()})["train"]
    inherited = Train.model_fields.keys() - {*SHARED_WITH_GUESSER, "schedule", "average"}
    fixed = {name: middle[name] for name in inherited if found_in(raw["train"].get(name))}
    if "epochs" in fixed:
        fixed["epochs"] = Guessing.usual_epochs(Train.parse({"epochs": fixed["epochs"]}, "train").epochs)
    return raw["guesser"] | {"train": fixed | raw["guesser"]["train"]}


def settled(settings: Settings, is_wanted: bool) -> Settings:
    """Keep the guesser if it is wanted, or the method or a rule needs it. A method may choose its kind."""
    options, guessing = METHODS.options(settings.method), settings.guesser
    if guessing is None or not (is_wanted or settings.select == GUESSED or changes_training(settings)):
        return settings.model_copy(update={"guesser": None})
    if guessing.q is not None and guessing.name != "gce":
        raise InputError(f"guesser.q would be ignored: the guesser {guessing.name} has no such setting")
    name = (isinstance(options, GuessOptions) and options.guesser) or guessing.name
    train = dict(guessing.train)
    if train.get("schedule"):
        train["schedule"] = SCHEDULES.resolve(train["schedule"])
    resolved = Guessing.parse(
        {"name": name, "q": guessing.q if name == "gce" else None, "train": train}, "guesser"
    )
    return settings.model_copy(update={"guesser": resolved})


def with_length(settings: Settings, most: int | None, stated: dict[str, Any]) -> Settings:
    """Hold the guesser's epochs between the fewest that its kind needs and the recipe's `most`."""
    guessing = settings.guesser
    if guessing is None or ("epochs" in guessing.train and _states_epochs(stated.get("guesser"))):
        return settings
    usual = guesser_settings(settings).train.epochs
    epochs = max(min(usual, most or usual), GUESSERS[guessing.name].least_epochs)
    if epochs == usual:
        return settings
    train = dict(sorted((guessing.train | {"epochs": epochs}).items()))
    return settings.model_copy(update={"guesser": guessing.model_copy(update={"train": train})})


def _states_epochs(given: Any) -> bool:
    if isinstance(given, list):
        return any(map(_states_epochs, given))
    return isinstance(given, dict) and ("epochs" in given or _states_epochs(given.get("train")))


def skip_reason(settings: Settings, is_pretrained: bool) -> str | None:
    """Why the guesser that the method chooses cannot work on this model, or `None` if it can."""
    options = METHODS.options(settings.method)
    kind = options.guesser if isinstance(options, GuessOptions) else None
    if kind and GUESSERS[kind].freezes_encoder and not is_pretrained:
        return "it guesses the bias from a pretrained encoder's features, and train.model has no such weights"
    return None


def notes_on(settings: Settings, stated: dict[str, Any]) -> Iterator[str]:
    """Yield the plan's notes on a guesser that the method chooses, or that a search's candidates share."""
    if (guesser := settings.guesser) is None:
        return
    options = METHODS.options(settings.method)
    if (
        isinstance(options, GuessOptions)
        and options.guesser
        and (is_asked_for(stated) or guesser.name != "gce")
    ):
        yield f"{settings.method['name']} always has the guesser {guesser.name}, for {GUESSED} too."
    if stated.get("search") is not None and guesser.train:
        held = ", ".join(f"{name}={value}" for name, value in flatten(guesser.train).items())
        yield f"on {settings.dataset['name']}, a search's candidates share a bias guesser with {held}."


def changes_training(settings: Settings) -> bool:
    """Whether the guesser affects training. If not, it only measures, and stays out of the trial's key."""
    is_monitored = settings.early_stopping is not None and settings.early_stopping.monitor == GUESSED
    return is_monitored or needs_guess(METHODS.options(settings.method))
