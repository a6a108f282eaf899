"""How a search's candidates have done. Only their validation scores count, and only within one search."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ncray.results.history import HIGHER_IS_BETTER
from ncray.results.output_folder import OutputFolder
from ncray.results.plan import Search
from ncray.results.trial_state import TrialState


class CandidateResult(NamedTuple):
    state: TrialState
    status: Literal["complete", "pruned", "diverged", "failed", "pending", "skipped"]
    score: float | None
    """At the epoch that a table would show."""


def candidate_results(search: Search, folder: OutputFolder) -> list[CandidateResult]:
    def standing(state: TrialState) -> CandidateResult:
        result, selected = state.result, state.selected()
        if state.status != "done":
            return CandidateResult(state, "diverged" if result and result.diverged else state.status, None)
        score = selected["metrics"].get(search.rule.metric) if selected else None
        return CandidateResult(
            state, "pruned" if result and result.stop_reason == "pruned" else "complete", score
        )

    return [standing(TrialState.read(trial, folder)) for trial in search.trials()]


def winner(search: Search, found: Sequence[CandidateResult]) -> int | None:
    """The best, and the first drawn of equals."""
    # A best-epoch score can only rise with more epochs. Any other says little of a candidate that was cut.
    cut_counts = search.candidates[0].select == search.rule.metric
    sign = 1 if HIGHER_IS_BETTER[search.rule.metric] else -1
    ranks = {
        number: (cut_counts or each.status == "complete", sign * each.score, each.status == "complete")
        for number, each in enumerate(found)
        if each.score is not None
    }
    return max(ranks, key=ranks.__getitem__, default=None)
