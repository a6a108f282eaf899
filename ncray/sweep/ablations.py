"""Planning an ablation: the cells that each differ from a full method's in one option."""

from collections.abc import Callable, Iterator

from ncray.store.plan import Ablation, Cell
from ncray.sweep.method_defaults import suited_like
from ncray.sweep.points import GridPoint


def variant_cells(
    full: Cell, point: GridPoint, make_cell: Callable[[GridPoint], Cell], notes: list[str]
) -> Iterator[Cell]:
    """Yield the cell of each of the point's variants, and list it in `full.ablations`.

    After a search, a variant has the winner's other values. Until then it is a placeholder, as `full` is.
    """
    winner = point.tuning.drawn.index(full.drawn) if point.tuning and full.drawn else 0
    for number, (option, value, finals) in enumerate(() if full.skipped else point.ablations):
        settings = suited_like(full.settings["method"], finals[winner])
        cell = make_cell(point._replace(settings=settings)).model_copy(update={"tables": []})
        if full.undecided:
            cell.undecided, cell.trials = True, {seed: f"{key}-{number}" for seed, key in full.trials.items()}
            cell.searched = {name: text for name, text in full.searched.items() if name != f"method.{option}"}
        ablation = Ablation(
            option=option, value=cell.settings["method"].get(option, value), trial=cell.first_key
        )
        if cell.identity == full.identity and not full.undecided:
            notes.append(f"{full.label} has {ablation} itself, so that is no ablation there.")
            continue
        full.add_ablations([ablation])
        yield cell
