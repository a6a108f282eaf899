"""Ranking the candidates of one search by their validation scores."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ncray.scoring.names import direction
from ncray.store.output_folder import OutputFolder
from ncray.store.plan import Search
from ncray.store.trial_state import TrialState


class CandidateResult(NamedTuple):
    state: TrialState
    status: Literal["complete", "pruned", "diverged", "failed", "pending", "skipped"]
    score: float | None  # The search's metric at the candidate's selected epoch.


def candidate_results(search: Search, folder: OutputFolder) -> list[CandidateResult]:
    def result_of(state: TrialState) -> CandidateResult:
        result, selected = state.result, state.selected()
        if state.status != "done":
            return CandidateResult(state, "diverged" if result and result.diverged else state.status, None)
        score = selected["metrics"].get(search.rule.metric) if selected else None
        return CandidateResult(
            state, "pruned" if result and result.stop_reason == "pruned" else "complete", score
        )

    return [result_of(TrialState.read(trial, folder)) for trial in search.trials()]


def winner(search: Search, results: Sequence[CandidateResult]) -> int | None:
    """The index of the best candidate. A tie goes to the one that was drawn first."""
    # If `select` is the search's metric, more epochs could only improve a score, so pruned ones may win.
    pruned_may_win = search.candidates[0].select == search.rule.metric
    sign = direction(search.rule.metric)
    ranks = {
        number: (
            pruned_may_win or result.status == "complete",
            sign * result.score,
            result.status == "complete",
        )
        for number, result in enumerate(results)
        if result.score is not None
    }
    return max(ranks, key=ranks.__getitem__, default=None)
