"""`ablate`: planning a method's variants."""

import pytest

from ncray import InputError
from tests.support import helpers


def planned(method, **changes):
    return helpers.plan(helpers.small(methods=["vanilla", method], seeds=[0, 1], **changes))


def test_a_variant_is_the_trial_that_its_entry_would_be_and_is_in_no_table():
    plan = planned({"name": "gerne", "beta": 0.5, "ablate": {"beta": [0, 1], "groups": "guessed"}})
    _, full, *variants = plan.cells
    assert list(map(str, full.ablations)) == ["beta=0", "beta=1", "groups=guessed"]
    assert [plan.cell_of(each.trial) for each in full.ablations] == variants
    changes = [{"beta": 0}, {"beta": 1}, {"beta": 0.5, "groups": "guessed"}]
    for variant, change in zip(variants, changes, strict=True):
        assert (variant.tables, variant.trials) == ([], planned({"name": "gerne"} | change).cells[1].trials)
    assert full.trials == planned({"name": "gerne", "beta": 0.5}).cells[1].trials


def test_a_variant_that_the_grid_has_is_trained_once():
    plan = planned({"name": "etf_debias", "alpha": [0, 0.4, 0.8], "ablate": {"alpha": 0}})
    assert [len(cell.ablations) for cell in plan.cells] == [0, 0, 1, 1]
    assert all(cell.tables == [""] for cell in plan.cells)
    assert any("has alpha=0 itself" in note for note in plan.notes)


def test_variants_wait_for_the_search():
    method = {"name": "etf_debias", "alpha": {"uniform": [0.1, 1]}, "ablate": {"alpha": 0}}
    plan = planned(method, search={"samples": 3})
    assert [cell.undecided for cell in plan.cells] == [False, True, True]
    assert len({trial.key for trial in plan.trials()}) == 6
    assert [len(search.candidates) for search in plan.searches] == [3]


@pytest.mark.parametrize(
    ("ablate", "cause"),
    [
        ({"alfa": 0}, "unknown option 'alfa'. Did you mean alpha"),
        (["alpha"], "should pair options with values"),
        ({"alpha": {"uniform": [0, 1]}}, "never searched"),
        ({"alpha": "much"}, "ablate: method etf_debias.alpha"),
        ({"alpha": []}, "is empty"),
    ],
)
def test_a_bad_ablation_names_its_cause(ablate, cause):
    with pytest.raises(InputError, match=cause):
        planned({"name": "etf_debias", "ablate": ablate})


def test_the_authors_settings_are_no_ablation():
    with pytest.raises(InputError, match="changes all of training"):
        planned({"name": "lff", "ablate": {"settings": "authors"}})


def test_after_a_search_each_variant_is_listed_once_and_best_yaml_repeats_it(tmp_path):
    ablate = {"alpha": 0, "groups": "guessed"}
    methods = [{"name": "etf_debias", "alpha": 0}, {"name": "etf_debias", "ablate": ablate}]
    train = {"epochs": 1, "lr": {"loguniform": [1e-3, 1e-2]}}
    sweep = helpers.small(methods=methods, train=train, search={"samples": 1, "scheduler": "none"})
    trials = helpers.run_bare(sweep, tmp_path).results["trial"]
    assert len(trials) == trials.nunique() == 3
    assert {trial.key for trial in helpers.plan(tmp_path / "best.yaml").trials()} == set(trials)
