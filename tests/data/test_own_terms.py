"""A silo's own encoding, names and dates."""

import math

import pytest

from steelyard.config.loading import load_section, parse_federation, render_federation
from steelyard.core.errors import InputError
from steelyard.membership.letters import Application
from steelyard.standing.terms import columns_read
from steelyard.studies.kinds import open_study
from tests.helpers import command
from tests.sealed_tables import cells_of, held, sealed, site, submitted

GERMAN = "Station 3\nAlter;Geschlecht\n61;männlich\nAlter;Geschlecht\n47;W\n19;m\n"
OWN = {
    "encoding": "cp1252",
    "columns": {"age": "Alter", "sex": "Geschlecht"},
    "categories": {"sex": {"female": "w", "male": ["m", "männlich"]}},
}
TASK = {
    "kind": "histogram",
    "columns": {"age": {"range": [0, 99]}, "sex": {"categories": ["female", "male"]}},
}
SURVIVAL = {"kind": "survival", "since": "came", "time": "left", "event": "died", "horizon": 99}
HAZARDS = SURVIVAL | {"kind": "glm", "family": "hazards", "columns": {"age": "number"}}


def test_a_silos_own_names_are_sealed_as_the_federations(tmp_path):
    (tmp_path / "t.csv").write_text(GERMAN, "cp1252")
    found, expected = sealed(tmp_path, "t.csv", TASK, **OWN), [[19, 1], [47, 0], [61, 1]]
    assert cells_of(found) == {"age": ["61", "47", "19"], "sex": ["male", "female", "male"]}
    assert found.rows == submitted(tmp_path, TASK) == expected
    dataset = open_study(site("t.csv", TASK, **OWN), tmp_path).dataset
    assert held(dataset.own("a").examples) == expected
    swapped = OWN | {"categories": {"sex": {"male": "w", "female": ["m", "männlich"]}}}
    assert sealed(tmp_path, "t.csv", TASK, **swapped).rows == [[19, 0], [47, 1], [61, 0]]


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ({"columns": {"age": "Altr", "sex": "Geschlecht"}}, "no column `Altr`"),
        ({"columns": {"age": "Alter", "sex": "Alter"}}, "are one column"),
        ({"categories": {"sex": {"female": "m", "male": "M"}}}, "has two meanings"),
    ],
)
def test_wrong_names_are_refused(tmp_path, own, words):
    (tmp_path / "t.csv").write_text(GERMAN, "cp1252")
    with pytest.raises(InputError, match=words):
        sealed(tmp_path, "t.csv", TASK, **OWN | own)


def test_enrol_passes_them_on(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").touch()
    (tmp_path / "own.yaml").write_text("columns: {age: Alter}\nencoding: cp1252")
    command(capsys, "enrol", "graz", "--data=t.csv", "--rows=9", "--own-terms=own.yaml")
    silo = load_section(Application, tmp_path / "graz.request").silo
    assert (silo.columns, silo.encoding) == ({"age": "Alter"}, "cp1252")


@pytest.mark.parametrize(
    "left",
    [
        *("2024-03-01", "2024/3/1", "20240301", "1.3.2024", "01MAR2024", "1-Mar-2024"),
        *("1 March 2024", '"March 1, 2024"', "2024-03-01T23:59:00Z", "01MAR2024:08:00:00"),
    ],
)
def test_two_dates_give_a_time_in_days(tmp_path, left):
    (tmp_path / "t.csv").write_text(f"came,left,died,age\n2024-02-01,{left},1,50\n")
    assert [row[:2] for row in sealed(tmp_path, "t.csv", SURVIVAL).rows] == [[29, 1]]
    assert submitted(tmp_path, HAZARDS) == [[50, 29, 1]]
    assert "came" in columns_read(site("t.csv", SURVIVAL), tmp_path)


def test_where_takes_dates_and_says_which_are_none(tmp_path, caplog):
    days = ["2023-12-31", "2024-01-01", "2024-12-31 18:00", "2025-01-01", "2024-02-30", ""]
    (tmp_path / "t.csv").write_text("n,seen\n" + "".join(f"{n},{d}\n" for n, d in enumerate(days)))
    where = {"seen": {"range": ["2024-01-01", "2024-12-31"]}}
    task = {"kind": "histogram", "columns": {"n": {"range": [0, 99]}}, "where": where}
    assert sealed(tmp_path, "t.csv", task).rows == [[1], [2]]
    assert "line 6: `2024-02-30` in column `seen` is not a date" in caplog.text
    assert "of `where` is missing (2 of 6 rows)" in caplog.text


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    (tmp_path / "t.csv").write_text("came,left,died\n01/01/2024,02/01/2024,1\n")
    with pytest.raises(InputError, match=r"line 2: `02/01/2024`.*date_order"):
        sealed(tmp_path, "t.csv", SURVIVAL)
    sealed(tmp_path, "t.csv")
    assert submitted(tmp_path, SURVIVAL) == []  # and no verdict on the rows
    assert math.isclose(submitted(tmp_path, SURVIVAL | {"date_order": "mdy"})[0][0], 31)
    sealed(tmp_path, "t.csv", date_order="dmy")
    assert math.isclose(submitted(tmp_path, SURVIVAL | {"date_order": "mdy"})[0][0], 1)


def test_training_takes_a_period_and_the_file_keeps_it(tmp_path):
    (tmp_path / "t.csv").write_text("x,seen,y\n1,02/01/2024,a\n3,01/02/2024,b\n")
    task = {"label": "y", "classes": ["a", "b"], "columns": {"x": {"range": [0, 4]}}}
    task |= {"date_order": "dmy", "where": {"seen": {"range": ["2024-02-01", "2024-02-01"]}}}
    assert sealed(tmp_path, "t.csv", task).rows == [[1]]
    federation = site("t.csv", task, **OWN)
    assert parse_federation(render_federation(federation)).file_hash == federation.file_hash
