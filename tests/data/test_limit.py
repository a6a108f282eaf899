"""`limit`: a quick try on a sample."""

import numpy as np
import pytest

from ncray import InputError
from ncray.data.limit import stratified
from tests.support import helpers, kinds, made_up


def limited(entry, limit, ratio=None, seed=0):
    return helpers.data_of(entry | {"limit": limit}, ratio, seed)


@pytest.mark.parametrize("seed", range(20))
def test_each_stratum_keeps_its_share_to_within_one(seed):
    random = np.random.default_rng(seed)
    count, limit = random.integers(1, 400, 2)
    inner, outer = random.geometric(0.3, count), random.integers(3, size=count)
    rows = stratified([inner, outer], limit)
    assert len(set(rows)) == min(count, limit)
    for strata in (outer, 100 * outer + inner):
        for stratum in set(strata):
            assert abs((strata[rows] == stratum).sum() - (strata == stratum).mean() * len(rows)) <= 1


def test_a_generated_set_keeps_its_ratio_and_one_test_split_for_all_seeds():
    whole = helpers.digits(0.05)
    first, second = (limited({"name": "colored_digits"}, 200, *each) for each in ((0.05, 0), (0.2, 1)))
    assert [len(split) for split in first.splits.values()] == [200] * 3
    assert abs(first.conflicting("train").sum() - 200 * whole.conflicting_share("train")) <= 1
    for name in ("val", "test"):
        assert list(first.splits[name].who().ids) == list(second.splits[name].who().ids)
        assert set(first.splits[name].who().ids) < set(whole.splits[name].who().ids)


@pytest.mark.parametrize("make", [kinds.npz, kinds.table])
def test_own_data_keeps_each_sample_in_its_split(tmp_path, make):
    entry = make(tmp_path / ("a.npz" if make is kinds.npz else "a.csv"))
    whole, part = helpers.data_of(entry), limited(entry, 40)
    for name, split in part.splits.items():
        assert len(split) == min(40, len(whole.splits[name]))
        rows = [list(whole.splits[name].who().ids).index(each) for each in split.who().ids]
        np.testing.assert_array_equal(split.inputs()[:], whole.splits[name].inputs()[np.array(rows)])


def test_it_is_in_the_key_and_the_tables_say_so(tmp_path):
    sweep = helpers.small(datasets={"name": "colored_digits", "limit": [None, 100]}, train={"epochs": 1})
    results = helpers.run_with_tables(sweep, tmp_path)
    whole, part = results.results["trial"]
    assert whole == helpers.resolve(helpers.small(train={"epochs": 1}))[0].trials[0] != part
    assert len(results.predictions(part)) == 100
    assert [entry[-3:] == "[a]" for entry in made_up.table(tmp_path, "scores")["vanilla"]] == [False, True]
    assert "each split limited to 100 images" in (tmp_path / "report" / "tables" / "scores.tex").read_text()


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"limit": 5}, "without the class"),
        ({"limit": 0}, "greater than"),
        ({"limt": 9}, "Did you mean limit"),
    ],
)
def test_a_bad_limit_names_its_cause(option, cause):
    with pytest.raises(InputError, match=cause):
        helpers.plan(helpers.small(datasets={"name": "colored_digits"} | option))


@pytest.mark.parametrize("name", ["val", "test"])
def test_a_generated_sets_held_out_splits_keep_their_conflicting_share(name):
    entry = {"name": "colored_digits", "validation": "biased"}
    share = helpers.data_of(entry, 0.2).conflicting_share(name)
    assert abs(limited(entry, 30, 0.2).conflicting(name).sum() - 30 * share) <= 1
