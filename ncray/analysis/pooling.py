"""Which cells of several folders are one, and how the others are told apart."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from ncray.core.text import plural, some
from ncray.store.integrity import names_of
from ncray.store.plan import DATA, Cell, varying
from ncray.store.privacy import FILE_OPTIONS

Part = tuple[str, Cell]  # A folder's label, and one of its cells.
FOLDER = "method.folder"  # This detail tells apart the cells that no setting does.


def with_origin(cell: Cell, name: str, value: str) -> Cell:
    return Cell(**cell.model_dump() | {"origin": cell.origin | {name: value}})


def _pathless(cell: Cell) -> dict[str, object]:
    """The cell's identity without the data's paths.

    Machines keep the data in different places, and the key's second half has the data's fingerprint.
    """
    paths = () if cell.plugins else FILE_OPTIONS  # A plug-in's option of the same name may be no path.
    dataset = {name: value for name, value in cell.identity["dataset"].items() if name not in paths}
    return cell.identity | {"dataset": dataset}


def _own_ratio(cell: Cell) -> float | None:
    """The ratio by which to group a cell, or `None` in the fairness study.

    The study compares cells across ratios, so there every ratio must match the others.
    """
    return cell.bias_ratio if cell.relabelled_group is None else None


def _version(cell: Cell) -> str:
    """The half of a key that covers the data and the code. It is the same for every seed."""
    return cell.first_key.partition("-")[2]


def pooled(parts: Sequence[Part], homes: Mapping[str, str], clash: Callable[[str, str], bool]) -> list[Part]:
    """Join the cells that differ only in their seeds. A trial belongs to the first cell that names it.

    `homes` has the label of the folder that each trial is read from. `clash` says whether two trials are
    scored on different groups, patients or outside images.
    """
    pools: list[Part] = []
    candidates: dict[str, list[Cell]] = defaultdict(list)
    owners: dict[str, Cell] = {}

    def takes(pool: Cell, key: str) -> bool:
        one_of_each = {homes[member]: member for member in pool.trials.values()}
        return homes[key] in one_of_each or not any(clash(key, member) for member in one_of_each.values())

    for label, cell in parts:
        # One key means one identity, whatever paths it names.
        twin = next((owners[key] for key in cell.trials.values() if key in owners), cell)
        reading = [cell.select, cell.settings.get("guesser"), cell.searched, names_of(cell).model_dump()]
        alike = candidates[json.dumps([_pathless(twin), _version(cell), reading], sort_keys=True)]
        for seed, key in [(seed, key) for seed, key in cell.trials.items() if key not in owners]:
            pool = next((each for each in alike if takes(each, key)), None)
            if pool is None:
                pool = cell.model_copy(update={"trials": {}, "identity": twin.identity})
                pools.append((label, pool))
                alike.append(pool)
            pool.trials[seed], pool.guessers, owners[key] = key, cell.guessers | pool.guessers, pool
        for owner in (owners[key] for key in cell.trials.values()):
            owner.tables = list(dict.fromkeys([*owner.tables, *cell.tables]))
            owner.add_ablations(cell.ablations)
    # Cells that only their scoring keeps apart go by the folder that has scored them.
    apart = {id(pool) for alike in candidates.values() if len(alike) > 1 for pool in alike}
    return [(homes[pool.first_key] if id(pool) in apart else label, pool) for label, pool in pools]


def told_apart(parts: Sequence[Part]) -> list[Part]:
    """Give an `origin` to cells with equal settings but other data or code, so each has a place in tables."""
    fingerprints: dict[object, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for label, cell in parts:
        fingerprints[cell.dataset, _own_ratio(cell)][label].add(cell.fingerprint)
    mixed = {key for key, by_label in fingerprints.items() if len(set(map(frozenset, by_label.values()))) > 1}

    def with_data(cell: Cell) -> Cell:
        is_mixed = (cell.dataset, _own_ratio(cell)) in mixed
        return with_origin(cell, DATA, (cell.fingerprint or "missing")[:8]) if is_mixed else cell

    parts = [(label, with_data(cell)) for label, cell in parts]
    spots = defaultdict(list)
    for label, cell in parts:
        # The study chooses its own epochs, so `select` sets none of its cells apart.
        details = cell.details | ({} if cell.relabelled_group is None else {"select": None})
        spot = [cell.dataset, cell.model_label, _own_ratio(cell), cell.method, details]
        spots[json.dumps(spot, sort_keys=True)].append((label, cell))
    clashing = {sharing[0][1].method for sharing in spots.values() if _clash(sharing)}
    return [
        (label, with_origin(cell, FOLDER, label) if cell.method in clashing else cell)
        for label, cell in parts
    ]


def _clash(parts: Sequence[Part]) -> bool:
    labels, cells = zip(*parts, strict=True)
    share_a_ratio = len({cell.bias_ratio for cell in cells}) < len(cells)
    return len(set(labels)) > 1 and (share_a_ratio or len(set(map(_version, cells))) > 1)


def differences(parts: Sequence[Part]) -> Iterator[str]:
    """What differs between the folders where they share a dataset, model and ratio."""
    rows = defaultdict(list)
    for label, cell in parts:
        rows[cell.dataset, cell.model_label, _own_ratio(cell)].append((label, cell))
    by_dataset: dict[str, dict[str, None]] = defaultdict(dict)
    for (dataset, *_), row_parts in rows.items():
        for name in varying([cell for _, cell in row_parts]):
            values: dict[str, dict[str, None]] = defaultdict(dict)
            for label, cell in row_parts:
                if name in cell.details or not name.startswith(("method.", "guesser")):
                    values[label][str(cell.details.get(name))] = None
            if name == FOLDER:
                by_dataset[dataset][_hidden_difference([cell for _, cell in row_parts])] = None
            elif len(set(map(frozenset, values.values()))) > 1:
                listed = "; ".join(f"{label}: {some(seen)}" for label, seen in values.items())
                by_dataset[dataset][f"{name} ({listed})"] = None
    for dataset, phrases in by_dataset.items():
        yield f"On {dataset} the folders differ in {', '.join(phrases)}. Such cells are never pooled."


def _hidden_difference(cells: Sequence[Cell]) -> str:
    """Say what may differ between cells whose settings look equal."""
    winners = defaultdict(set)
    for cell in cells:
        winners[cell.method, cell.bias_ratio].add(str(cell.drawn))
    if any(len(drawn) > 1 for drawn in winners.values()):
        return "the values that their searches chose"
    return "the code, weights, names or rules behind equal settings"


def overruled(parts: Sequence[Part]) -> Iterator[str]:
    """Yield a note if folders differ in `operating_point` or `select`, since a report follows only one."""
    if len({str(cell.operating_point) for _, cell in parts}) > 1:
        yield f"The folders differ in operating_point. That of {parts[0][0]} is used for all."
    rules = defaultdict(set)
    for _, cell in parts:
        for key in cell.trials.values():
            rules[key].add(cell.select)
    if count := sum(len(selects) > 1 for selects in rules.values()):
        yield f"The folders differ in select for {plural(count, 'shared trial')}. The first one's is used."
