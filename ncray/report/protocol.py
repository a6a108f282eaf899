"""A draft of a paper's methods section, written from the settings of the trials that have finished."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ncray.analysis.bias_label_use import use_of_bias_labels
from ncray.analysis.display import DisplayNames
from ncray.analysis.layout import Layout, marks
from ncray.core.text import percent, plural
from ncray.report import literature, selection
from ncray.report.scores import Scores
from ncray.report.tables.notes import positive_of
from ncray.store.plan import Cell, flatten

_OPTIMISERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD"}
_TOLD = ("model", "epochs", "batch_size", "optimizer", "lr", "weight_decay", "momentum", "betas", "schedule")
_PLAIN = {"crop": 1.0, "input_scale": 1.0, "normalize": "none", "precision": "auto"}


def paragraphs(layouts: Sequence[Layout], scores: Scores) -> Iterator[str]:
    """A paragraph for each dataset and model that has a finished trial."""
    groups: dict[tuple[str, str], list[tuple[str, Cell]]] = defaultdict(list)
    for layout in layouts:
        for (dataset, model, *_), cells in layout.cells.items():
            groups[dataset, model] += [(name, cell) for name, cell in cells.items() if scores.finished(cell)]
    for (dataset, model), columns in groups.items():
        if columns:
            yield " ".join(_sentences(dataset, model, columns, scores, layouts[0].names))


def _sentences(
    dataset: str, model: str, columns: Sequence[tuple[str, Cell]], scores: Scores, names: DisplayNames
) -> Iterator[str]:
    first = columns[0][1]

    def said(describe: Callable[[Cell], str]) -> Iterator[str]:
        """Each distinct statement, with the methods that it holds for unless it holds for all."""
        holders: dict[str, dict[str, None]] = defaultdict(dict)
        for name, cell in columns:
            holders[describe(cell)][name.replace(marks(cell), "")] = None
        is_by_method = sum(map(len, holders.values())) == len({name for name, _ in columns})
        for text, holder_names in holders.items():
            some_runs = "" if is_by_method else "some runs of "
            if text and len(holders) > 1:
                yield f"For {some_runs}{_listed(holder_names)}, {text}."
            elif text:
                yield f"{text[0].upper()}{text[1:]}."

    def ratios(name: str) -> list[float]:
        return sorted(
            {cell.bias_ratio for column, cell in columns if column == name and cell.bias_ratio is not None}
        )

    def ratio_words(cell: Cell) -> str:
        column_ratios = ratios(next(name for name, each in columns if each is cell))
        return f"the ratio was {_listed(map(percent, column_ratios), 'or')}" if column_ratios else ""

    yield f"We trained {model} on {dataset}{_cited(literature.of_dataset(first))}."
    methods = {name.replace(marks(cell), ""): _cited(literature.of_method(cell)) for name, cell in columns}
    yield f"We ran {_listed(name + cited for name, cited in methods.items())}."
    yield from said(lambda cell: positive_of(cell, names) or "")
    yield from said(lambda cell: "; ".join(cell.caveats))
    yield from said(ratio_words)
    yield from said(
        lambda cell: f"the ratio is {cell.ratio_means}" * bool(cell.ratio_means and ratio_words(cell))
    )
    yield from said(lambda cell: _options("the method's options were", cell.identity["method"]))
    yield from said(lambda cell: "the method was rebuilt without its authors' code" * cell.is_reconstruction)
    yield from said(lambda cell: _options("the dataset's options were", cell.identity["dataset"]))
    yield from said(lambda cell: _options("the model's options were", cell.identity["train"]["model"]))
    yield from said(_training)
    yield from said(_inputs)
    yield from said(_guesser)
    yield from said(lambda cell: _stopping(cell, names))
    yield from said(_search)
    yield from said(lambda cell: f"we report {selection.describe(scores.rule(cell), cell, names)}")
    if any(cell.relabelled_group is not None and cell.bias_ratio for _, cell in columns):
        yield (
            f"To compare biased with clean labels{_cited(literature.LABEL_BIAS)}, we instead report the "
            "epoch at which early stopping was triggered, if it was, and the last."
        )
    plan = scores.stored.plan
    yield from said(lambda cell: f"bias labels were used {use_of_bias_labels(cell, scores.rule(cell), plan)}")
    yield from said(lambda cell: _seeds(len(scores.epochs(cell))))


def _training(cell: Cell) -> str:
    train = cell.identity["train"]
    parts = [f"learning rate {train['lr']:g}", f"weight decay {train['weight_decay']:g}"]
    parts += [f"{name} {train[name]}" for name in ("momentum", "betas") if name in train]
    schedule = (
        train["schedule"] and f", under a {train['schedule']['name']} schedule{_within(train['schedule'])}"
    )
    phases = f" ({cell.epochs} over all phases)" if cell.epochs != train["epochs"] else ""
    return (
        f"training ran for {'up to ' * _stops_early(cell)}{plural(train['epochs'], 'epoch')}{phases} in "
        f"batches of {train['batch_size']}, with {_OPTIMISERS.get(train['optimizer'], train['optimizer'])} "
        f"({', '.join(parts)}){schedule or ''}"
    )


def _inputs(cell: Cell) -> str:
    train = dict(cell.identity["train"])
    kind, side = train.pop("input_kind", "image"), train.pop("image_size", None)
    augment = {name: value for name, value in train.pop("augment", {}).items() if value}
    rest = {name: value for name, value in train.items() if name not in _TOLD and value != _PLAIN.get(name)}
    augmented = f"augmentation{_within(augment)}" if augment else "no augmentation"
    further = f", and further settings{_within(rest)}" if rest else ""
    if kind != "image":
        inputs = "texts" if kind == "text" else f"vectors of {cell.input_size:,} numbers"
        return f"the inputs were {inputs}{further}"
    return f"images had {side} pixels a side, with {augmented}{further}"


def _guesser(cell: Cell) -> str:
    guesser = cell.settings.get("guesser")
    return f"the bias was guessed by a {guesser['name']} model{_within(guesser)}" if guesser else ""


def _stops_early(cell: Cell) -> bool:
    stopping = cell.settings["early_stopping"]
    return bool(stopping and not stopping["train_on"])


def _stopping(cell: Cell, names: DisplayNames) -> str:
    if not (stopping := cell.settings["early_stopping"]):
        return ""
    effect = "training stopped" if _stops_early(cell) else "the early stage ended"
    patience = plural(stopping["patience"], "epoch")
    return f"{effect} after {patience} without a better {names.metric(stopping['monitor'])}"


def _search(cell: Cell) -> str:
    spaces = [f"{name} from {space}" for name, space in cell.searched.items()]
    return f"a search on validation data chose {_listed(spaces)}" if spaces else ""


def _seeds(count: int) -> str:
    if count < 2:
        return "a score is that of one seed" * count
    return f"scores are the mean and sample standard deviation over {count} seeds"


def _options(opening: str, part: Mapping[str, Any]) -> str:
    return f"{opening} {spelt}" if (spelt := _spelt(part)) else ""


def _within(part: Mapping[str, Any]) -> str:
    return f" ({spelt})" if (spelt := _spelt(part)) else ""


def _spelt(part: Mapping[str, Any]) -> str:
    """A component's options as text. Its name, its path and the options that are off are left out."""
    options = flatten({name: value for name, value in part.items() if name not in ("name", "path")})
    return ", ".join(
        name if value is True else f"{name} = {value}"
        for name, value in options.items()
        if value is not None and value is not False
    )


def _cited(keys: Sequence[str]) -> str:
    return f" [{', '.join(keys)}]" if keys else ""


def _listed(items: Iterable[str], word: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last
