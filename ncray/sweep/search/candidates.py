"""Planning a search: each cell's candidates and, once they have ended, its winner."""

from collections.abc import Callable
from typing import Any

from ncray.config.trial import Settings
from ncray.core.errors import InputError
from ncray.core.text import percent
from ncray.methods import METHODS
from ncray.scoring.names import GUESSED
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Cell, Rule, Search
from ncray.store.ranking import candidate_results, winner
from ncray.sweep import keys
from ncray.sweep.checks import lack_of
from ncray.sweep.fingerprints import InputCache
from ncray.sweep.points import GridPoint, Tuning

MakeCell = Callable[..., Cell]


class Searches:
    """Plans a sweep's searches, and decides those that have ended.

    With `conclude`, a search gets a winner even if some of its candidates have crashed.
    """

    def __init__(self, inputs: InputCache, folder: OutputFolder, conclude: bool) -> None:
        self._inputs, self._folder, self._conclude = inputs, folder, conclude
        self._by_id: dict[str, Search] = {}

    @property
    def planned(self) -> list[Search]:
        return list(self._by_id.values())

    def final_cell(self, point: GridPoint, tuning: Tuning, make_cell: MakeCell) -> Cell:
        """The winner's cell or, until there is a winner, a placeholder whose trials cannot be run."""

        def final(candidate: int) -> Cell:
            cell = make_cell(point._replace(settings=tuning.finals[candidate]), self._inputs)
            return cell.model_copy(update={"searched": tuning.space})

        first = final(0)
        if first.skipped:
            return first
        search = self._search(point, tuning, make_cell, first)
        if search.winner is not None:
            return final(search.winner).model_copy(update={"drawn": search.candidates[search.winner].drawn})
        name = keys.digest(_keyed(first))[:16]
        return first.model_copy(
            update={
                "trials": {seed: f"undecided-{name}-{seed}" for seed in first.trials},
                "undecided": True,
                "skipped": "every candidate of its search has failed" if search.ended else None,
            }
        )

    def _search(self, point: GridPoint, tuning: Tuning, make_cell: MakeCell, final: Cell) -> Search:
        rule = self._rule(tuning, final)

        def candidate(settings: Settings, drawn: dict[str, object]) -> Cell:
            # Pruning depends on the other candidates, so the search itself is part of a candidate's key.
            identity: dict[str, object] = {"rule": rule.model_dump(), "space": tuning.space}
            if GUESSED in (rule.metric, settings.select) and settings.guesser:
                revision = keys.guesser_revision(settings.guesser.name, keys.has_batch_norm(settings))
                identity["guesser"] = [settings.guesser.model_dump(mode="json"), revision]
            seeds = [tuning.settings.seed]
            cell = make_cell(point._replace(settings=settings), self._inputs, seeds, identity)
            return cell.model_copy(update={"searched": tuning.space, "drawn": drawn, "candidate": True})

        first = candidate(tuning.candidates[0], tuning.drawn[0])
        search_id = keys.digest([_keyed(first), first.select, rule.model_dump(), tuning.settings.seed])
        if known := self._by_id.get(search_id):
            if [cell.drawn for cell in known.candidates] != tuning.drawn:
                raise InputError(f"two blocks search {first.label} with different budgets. Keep one.")
            return known
        candidates = list(map(candidate, tuning.candidates, tuning.drawn))
        search = self._by_id[search_id] = Search(rule=rule, candidates=candidates)
        self._decide(search)
        return search

    def _rule(self, tuning: Tuning, final: Cell) -> Rule:
        given, settings = tuning.settings, tuning.candidates[0]
        metric = given.metric or (
            settings.select if settings.select.startswith("val/") else f"val/{final.headline}"
        )
        if lack := lack_of(metric, self._inputs.data(settings).facts):
            where = f"{final.dataset} at {percent(settings.bias_ratio)}"
            raise InputError(f"search.metric cannot be {metric}: {where} has {lack}")
        phases = METHODS[final.method].phases(METHODS.options(settings.method), settings.train.epochs)
        grace = given.grace or max(1, round(phases[-1].epochs / 10))
        return Rule(metric=metric, scheduler=given.scheduler, grace=grace, reduction=given.reduction)

    def _decide(self, search: Search) -> None:
        """Count the crashed candidates and, if the search has ended, choose its winner."""
        results = candidate_results(search, self._folder)
        search.crashed = sum(result.status == "failed" for result in results)
        if any(result.status == "pending" for result in results) or (search.crashed and not self._conclude):
            return
        search.ended, search.winner = True, winner(search, results)
        if search.crashed:
            self._inputs.notes.append(
                f"{search.candidates[0].label} had a smaller budget: {search.crashed} of its candidates "
                "failed without diverging. The same command tries them again."
            )


def _keyed(cell: Cell) -> dict[str, Any]:
    """The cell's flat identity, as hashes spell it."""
    return Cell(**cell.model_dump() | {"identity": keys.as_keyed(cell.identity)}).flat_identity
