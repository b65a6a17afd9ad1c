import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test

from steelyard.core.errors import InputError
from tests.cohorts import COLUMNS, EXACT, FOLLOW_UP, PERSON, cohort, covers, results

BY_WARD = FOLLOW_UP | {"by": "ward", "columns": {"ward": COLUMNS["ward"]}}


def test_with_negligible_noise_it_is_what_lifelines_gives(tmp_path):
    rows = cohort(6000)
    (found,) = results(tmp_path, rows, BY_WARD, EXACT)
    for name, own in [("all", rows), *rows.groupby("ward")]:
        exact, group = KaplanMeierFitter().fit(own.days, own.died), found.groups[name]
        assert len(group.curve) == 20
        for point in group.curve:
            assert point.value == pytest.approx(exact.predict(point.time), abs=0.004)
            assert point.at_risk.value == pytest.approx((own.days > point.time).sum(), abs=12)
        low, high = exact.confidence_interval_.loc[:1000].iloc[-1]
        assert point.high - point.low == pytest.approx(high - low, rel=0.1)
        assert group.median.value == pytest.approx(exact.median_survival_time_, abs=25)
    days, died = rows.days.clip(upper=1000), rows.died * (rows.days <= 1000)
    exact = multivariate_logrank_test(days, rows.ward, died).test_statistic
    assert (found.test.chi_square, found.test.degrees) == (pytest.approx(exact, rel=0.05), 2)


def test_noisy_curves_only_fall_and_like_groups_are_seldom_called_different(tmp_path):
    chances, covered = [], []
    for seed in range(20):
        rows = cohort(3000, seed)
        rows["ward"] = np.random.default_rng(seed).permutation(rows.ward)
        (found,) = results(tmp_path, rows, BY_WARD, seeds=range(seed, seed + 1))
        curve = found.groups["all"].curve
        assert (np.diff([1, *(point.value for point in curve), 0]) <= 0).all()
        for point in curve:
            exact = 0.7 * np.exp(-point.time / 900) + 0.3 * np.exp(-point.time / 450)
            covered.append(covers(point, exact))
        chances.append(found.test.p_value)
    assert np.mean(covered) > 0.85
    assert np.mean(np.array(chances) < 0.05) <= 0.2 < np.median(chances) < 0.8


def test_copies_of_a_persons_row_do_not_narrow_the_bands(tmp_path):
    people = cohort(2000)
    copied = people.loc[people.index.repeat(2)]
    once, twice = (
        results(tmp_path, rows, FOLLOW_UP, privacy)[0].groups["all"].curve[-1]
        for rows, privacy in [(people, EXACT), (copied, EXACT | PERSON)]
    )
    assert twice.high - twice.low == pytest.approx(once.high - once.low, rel=0.1)


def test_a_median_past_the_horizon_is_not_reached(tmp_path):
    (found,) = results(tmp_path, cohort(2000), FOLLOW_UP | {"horizon": 100}, EXACT)
    assert not found.groups["all"].median
    assert "not reached" in str(found)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"event": "stage"}, "stage"),
        ({"time": "risk"}, "risk"),
        ({"time": "died"}, "different columns"),
        ({"horizon": 0}, "horizon"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, task, words):
    with pytest.raises(InputError, match=words):
        results(tmp_path, cohort(500), FOLLOW_UP | task)
