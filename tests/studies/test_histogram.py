import numpy as np
import pytest

import steelyard
from steelyard.config.sources import resolve
from steelyard.studies.kinds import declare_counts

COLUMNS = {"age": {"range": [20, 60]}, "sex": {"categories": ["female", "male"]}}
TASK = {"kind": "histogram", "columns": COLUMNS, "bins": 2}
ROWS = ["20,Female", "39.9,male", "40,MALE ", "60,female", "99,", ",other"]
COUNTS = {"age": [2, 3, 1], "sex": [2, 2, 2]}


def federation(folder, privacy, copies=(300, 20, 3)):
    """Each person has two rows, but for one at each site, who has fifty."""
    silos = []
    for name, count in zip("abc", copies, strict=True):
        lines = [f"{n // 2},{row}" for n, row in enumerate(ROWS * count)]
        lines += ["many,20,female"] * 50 * ("person" in privacy)
        (folder / f"{name}.csv").write_text("\n".join(["id,age,sex", *lines]))
        silos.append(
            {
                "name": name,
                "data": f"{name}.csv",
                "people" if "person" in privacy else "rows": 7 * count,
            }
        )
    return {"regions": {"big": silos[:2], "small": silos[2:]}, "privacy": privacy, "task": TASK}


@pytest.mark.parametrize("adjacency", ["replace", "add_remove"])
@pytest.mark.parametrize("unit", [{"unit": "record"}, {"unit": "person", "person": "id"}])
def test_counts_are_unbiased_and_their_error_is_as_planned(tmp_path, unit, adjacency):
    content = federation(tmp_path, {"epsilon": 30, "adjacency": adjacency} | unit)
    found = steelyard.simulate(content, 300, folder=tmp_path)
    stderr = found.results[0].stderr
    (forecast,) = steelyard.plan(content, folder=tmp_path).errors.values()
    assert forecast == pytest.approx(1.96 * stderr, rel=1e-3)
    assert found.epsilon == pytest.approx(30)
    for name, counts in COUNTS.items():
        exact = 323 * np.array(counts) + [15 * ("person" in unit), 0, 0]
        errors = np.array([[b.value for b in r.columns[name]] for r in found.results]) - exact
        assert abs(errors.mean(axis=0)).max() < 4 * stderr / np.sqrt(300)
        assert errors.std() == pytest.approx(stderr, rel=0.1)


def test_a_table_that_is_shared_out_is_counted_whole(tmp_path):
    (tmp_path / "all.csv").write_text("\n".join(["age,sex", *ROWS * 100]))
    privacy = {"epsilon": 1000, "unit": "record", "weights": "equal"}
    for regions in {"r": 4}, {"r": [{"name": "a", "rows": 900}, {"name": "b", "rows": 100}]}:
        content = {"regions": regions, "privacy": privacy, "task": TASK | {"data": "all.csv"}}
        (result,) = steelyard.simulate(content, 1, folder=tmp_path).results
        assert [(b.bin, round(b.value)) for b in result.columns["age"]] == [
            ("20 to 40", 200),
            ("40 to 60", 300),
            ("missing", 100),
        ]


def test_whole_silos_cannot_be_counted(tmp_path):
    with pytest.raises(steelyard.SteelyardError, match="`record` or `person`"):
        steelyard.plan(federation(tmp_path, {"epsilon": 1}), folder=tmp_path)


@pytest.mark.parametrize(
    ("privacy", "words"),
    [
        ({"unit": "record"}, "in its terms epsilon 1.00 here is 0.47, or 0.51 with"),
        ({"unit": "record", "adjacency": "add_remove"}, "whether any one row is in a silo's data"),
        ({"unit": "silo"}, "all of a silo's data"),
    ],
)
def test_the_plan_says_which_guarantee_holds_and_what_it_is_to_opacus(privacy, words):
    content = {"regions": {"r": [{"name": "a", "rows": 9}]}, "privacy": {"epsilon": 1} | privacy}
    said = steelyard.plan(content).guarantee
    assert words in said
    assert "Opacus" in said


def test_counts_that_a_first_study_declares_leave_room_for_the_whole_table(tmp_path):
    (tmp_path / "all.csv").write_text("\n".join(["age,sex", *ROWS * 100]))
    training = {"data": "all.csv", "label": "sex", "classes": ["female", "male", "other"]}
    content = {"regions": {"r": 4}, "privacy": {"epsilon": 1, "unit": "record"}}
    first, folder = resolve(content, tmp_path, {"name": "one", "epsilon": 1, "task": training})
    assert 600 <= sum(silo.rows for silo in declare_counts(first, folder).silos.values()) <= 604
