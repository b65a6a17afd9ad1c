"""No row, column or class is dropped in silence."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from steelyard.config import load_federation
from steelyard.core.errors import InputError
from steelyard.standing import policy
from tests.helpers import command
from tests.sealed_tables import cells_of, sealed

COUNT = 240
RNG = np.random.default_rng(0)
DOSE = RNG.normal(5, 1, COUNT).round(2)
ILL = RNG.integers(0, 2, COUNT)


@pytest.fixture
def init(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, **columns):
        pd.DataFrame({"dose": DOSE, "outcome": ILL} | columns).to_csv("t.csv", index=False)
        said = command(capsys, "init", "t.csv", *(options or ["--public-share=0.3"]))
        task = load_federation(tmp_path / "federation.yaml").task
        return task, " ".join((said.out + said.err).split())

    return run


@pytest.mark.parametrize("options", [(), ("--epsilon=1000",)])
@pytest.mark.parametrize("classes", [["-", "+"], ["-", "+", "++"], ["-", "x"]])
def test_a_dash_can_be_a_class(init, options, classes):
    assert list(init(*options, outcome=np.resize(classes, COUNT))[0].classes) == classes


def test_a_dash_that_is_no_class_is_reported(init):
    task, said = init(outcome=np.resize(["no", "yes", "-"], COUNT))
    assert list(task.classes) == ["no", "yes"]
    assert "the label `-` is read as missing" in said


def test_measurements_are_no_ids(init):
    whole = RNG.integers(60, 200, COUNT)
    kept = {
        "body_mass_index": DOSE * 5,
        "air index": whole,
        "index": DOSE,
        "age": np.sort(whole // 2),
    }
    assert {name: own.kind for name, own in init(**kept)[0].columns.items()} == dict.fromkeys(
        ["dose", *kept], "number"
    )


@pytest.mark.parametrize(
    ("name", "cells", "why"),
    [
        ("pid", np.arange(COUNT) // 3, "it says whose a row is"),
        ("who", np.arange(COUNT) // 3, "it counts up"),
        ("home phone", RNG.integers(10**6, 10**7, COUNT), "its name is that of a phone number"),
        ("contact", RNG.integers(10**9, 10**10, COUNT), "it holds long numbers"),
        ("case_no", RNG.permutation(COUNT), "its name is that of an id"),
        ("remark", [""] * COUNT, "it is empty"),
    ],
)
def test_init_and_check_say_which_columns_they_leave_out(init, capsys, name, cells, why):
    task, said = init(**{name: cells})
    assert list(task.columns) == ["dose"]
    assert f"It leaves out `{name}`: {why}" in said
    if name != "pid":
        assert f"does not use them: `{name}`" in command(capsys, "check", "federation.yaml").err


@pytest.mark.parametrize(
    ("word", "effect"), [("<0.5", "read as that number"), ("not done", "read as missing")]
)
def test_a_few_words_leave_a_column_one_of_numbers(init, capsys, word, effect):
    task, _ = init(marker=[word if n % 4 == 0 else own for n, own in enumerate(DOSE)])
    assert task.columns["marker"].kind == "number"
    said = command(capsys, "check", "federation.yaml").err
    assert f"`{word}` in column `marker`" in said
    assert effect in said


def test_a_limit_lies_on_its_own_side(tmp_path):
    (tmp_path / "t.csv").write_text("n,x\n1,<0.5\n2,≤0.5\n3,> 9\n4,9+\n5,3\n")
    task = {
        "kind": "histogram",
        "columns": {"n": {"range": [0, 99]}},
        "where": {"x": {"range": [0.5, 9]}},
    }
    assert sealed(tmp_path, "t.csv", task).rows == [[2], [4], [5]]


def test_names_may_differ_only_by_case(init, tmp_path):
    task, _ = init(t=DOSE + 1, T=np.resize(["a", "b"], COUNT))
    assert (task.columns["t"].kind, task.columns["T"].kind) == ("number", "category")
    task = {"kind": "histogram", "columns": {"t": {"range": [0, 99]}, "T": {"range": [0, 99]}}}
    (tmp_path / "both.csv").write_text("t,T\n1,2\n")
    assert sealed(tmp_path, "both.csv", task).rows == [[2, 1]]
    (tmp_path / "one.csv").write_text("t,u\n1,2\n")
    with pytest.raises(InputError, match="`T` and `t` are one column"):
        sealed(tmp_path, "one.csv", task)


def test_a_first_row_with_words_at_its_ends_is_no_header(tmp_path, capsys):
    rows = [f"{'uv'[n % 2]},{own},{['no', 'yes'][ILL[n]]}\n" for n, own in enumerate(DOSE)]
    (tmp_path / "t.csv").write_text("".join(rows))
    said = command(capsys, "init", tmp_path / "t.csv", "--out", tmp_path / "f.yaml", code=2).err
    assert "--header" in said


@pytest.mark.parametrize("units", ["years,mmol/L,", "[a],(kg),text", "yrs,kg/m²,0/1", ",%,-"])
def test_a_row_of_units_is_no_patient(tmp_path, caplog, units):
    (tmp_path / "t.csv").write_text(f"age,lab,sex\n{units}\n61,5.5,f\n,,m\nunknown,NA,m\n")
    assert cells_of(sealed(tmp_path, "t.csv"))["age"] == ["61", "", "unknown"]
    assert "line 2: holds units of measure" in caplog.text


def test_other_words_under_the_header_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text("age,lab\nAge at entry,Glucose\n" + "61,5.5\n" * 20)
    with pytest.raises(InputError, match=r"line 2: .* may give their units or describe them"):
        sealed(tmp_path, "t.csv")


def test_init_names_a_column_that_only_some_silos_have(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"dose": DOSE, "outcome": ILL})
    rows.to_csv("a.csv", index=False)
    rows.assign(extra=DOSE).to_csv("b.csv", index=False)
    said = command(capsys, "init", "a.csv", "b.csv", "--label=outcome", "--epsilon=1000").err
    assert "b.csv: left out, as another file lacks them: `extra`" in said
    assert "extra" not in (tmp_path / "federation.yaml").read_text()


def test_a_policy_for_one_of_two_such_names_does_not_cover_the_other(tmp_path):
    (tmp_path / "t.csv").write_text("t,T,Age\n1,2,3\n")
    sealed(tmp_path, "t.csv")
    asked = SimpleNamespace(member=SimpleNamespace(folder=tmp_path))
    assert policy._allows(["t", "age"], ["t", "AGE"], asked)
    assert not policy._allows(["t", "age"], ["T"], asked)


def test_codes_are_no_units_and_a_stray_note_shifts_no_column(tmp_path):
    (tmp_path / "a.csv").write_text("state,degree,y\nPA,MS,yes\nMS,MS,no\nNM,MS,no\n")
    assert cells_of(sealed(tmp_path, "a.csv"))["state"] == ["PA", "MS", "NM"]
    rows = [f"{n}\t{n + 40}\t{'note' * (n == 5)}\n" for n in range(30)]
    (tmp_path / "seal.arrow").unlink()
    (tmp_path / "b.tsv").write_text("".join(["id\tage\n", *rows]))
    assert cells_of(sealed(tmp_path, "b.tsv"))["age"][:2] == ["40", "41"]
