"""`search.csv`: a row for each candidate."""

import pandas as pd

from ncray.results.csv_files import write_frame
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Plan, varying
from ncray.results.ranking import candidate_results


def candidates(plan: Plan, folder: OutputFolder) -> pd.DataFrame:
    cells = [cell for search in plan.searches for cell in search.candidates]
    settings = dict.fromkeys([*(name for cell in cells for name in cell.searched), *varying(cells)])
    rows = []
    for place, search in enumerate(plan.searches):
        for number, (state, status, score) in enumerate(candidate_results(search, folder)):
            key, seed, cell = state.trial
            rows.append(
                {"trial": key, "search": place + 1, "candidate": number + 1}
                | {"dataset": cell.dataset, "model": cell.model, "bias_ratio": cell.bias_ratio}
                | {"method": cell.method, "seed": seed}
                | {name: cell.details_as_drawn.get(name) for name in settings}
                | {"metric": search.rule.metric, "score": score, "status": status}
                | {"epochs_run": len(state.history), "epochs": cell.epochs, "winner": number == search.winner}
            )
    return pd.DataFrame(rows)


def write_candidates(plan: Plan, folder: OutputFolder) -> None:
    with folder.own_files.changing() as own:
        if plan.searches:
            with own.replacing(folder.table("search").name) as file:
                write_frame(candidates(plan, folder), file)
        else:
            own.remove(folder.table("search").name)
