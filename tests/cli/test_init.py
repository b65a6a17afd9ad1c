import json

import pytest

import steelyard
from steelyard.config import load_federation
from tests.cohorts import cohort
from tests.helpers import HEADER, as_csv, command, patients, write_blobs, write_table

FOLLOW_UP = "--time=days --event=died --horizon=1000"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "least"), [([], 0.8), (["--label", "AGE"], 0.3)], ids=["classes", "number"]
)
def test_it_writes_a_file_that_learns_with_no_public_rows(tmp_path, capsys, options, least):
    rows = [[n, *row] for n, row in enumerate(patients(8000))]
    write_table(tmp_path / "my table.csv", rows, ["Patient ID", *HEADER])
    said = command(capsys, "init", "my table.csv", *options, "--out", "deep/federation.yaml").out
    assert "From private rows it takes the header; each column's type" in said
    assert "Patient ID" not in load_federation(tmp_path / "deep/federation.yaml").task.columns
    assert steelyard.plan("deep/federation.yaml").public_rows == 0
    assert steelyard.simulate("deep/federation.yaml", seeds=1).accuracy > least


@pytest.mark.parametrize("files", [["all.csv"], ["a.csv", "b.csv"]], ids=len)
@pytest.mark.parametrize(
    ("options", "key"),
    [
        ("--kind=describe --by=ward", "groups"),
        (f"--kind=survival --by=ward {FOLLOW_UP}", "test"),
        ("--kind=glm --label=ill --categories=ward=heart,lung,skin", "coefficients"),
        (f"--kind=glm --family=hazards {FOLLOW_UP}", "coefficients"),
        ("--kind=histogram --range=age=18,100", "columns"),
    ],
)
def test_it_writes_a_working_file_of_any_kind(capsys, files, options, key):
    rows = cohort(6000).drop(columns=["risk", "stage", "cost"])
    for at, name in enumerate(files):
        rows[at :: len(files)].to_csv(name, index=False)
    command(capsys, "init", *files, *options.split(), "--epsilon=2")
    assert json.loads(command(capsys, "plan", "federation.yaml", "--json").out)["errors"]
    found = command(capsys, "simulate", "federation.yaml", "--seeds=1", "--json").out
    (result,) = json.loads(found)["results"]
    assert result[key]
    assert not result.get("warnings")


def test_an_id_that_repeats_makes_the_unit_a_person(tmp_path, capsys):
    rows = cohort(8000).assign(id=lambda own: own.id // 2).rename(columns={"id": "patient_id"})
    rows.to_csv("all.csv", index=False)
    assert "`patient_id` repeats" in command(capsys, "init", "all.csv", "--label=ill").out.replace(
        "\n", " "
    )
    federation = load_federation(tmp_path / "federation.yaml")
    assert (federation.privacy.unit, federation.privacy.person) == ("person", "patient_id")
    assert "patient_id" not in federation.task.columns


def test_too_few_rows_are_refused_with_the_cures(tmp_path, capsys):
    rows = [[1000 + n, *row] for n, row in enumerate(patients(200))]
    write_table(tmp_path / "all.csv", rows, ["Pat.-Nr.", *HEADER])
    assert "--public-share 0.2" in command(capsys, "init", "all.csv", code=2).err
    assert not (tmp_path / "federation.yaml").exists()
    assert "40 rows public" in command(capsys, "init", "all.csv", "--public-share=0.2").out
    assert list(load_federation(tmp_path / "federation.yaml").task.columns) == HEADER[:-1]


def test_it_handles_arrays_and_never_overwrites(tmp_path, capsys):
    write_blobs(tmp_path / "blobs.npz", classes=3, width=100)
    command(capsys, "init", "blobs.npz")
    assert steelyard.simulate("federation.yaml", seeds=1).accuracy > 0.9
    assert "is there already" in command(capsys, "init", "blobs.npz", code=2).err


def test_any_name_stays_text(tmp_path, capsys):
    names = ["a: b", "#x", "null", "[NO]", 'two\nlines "q"', "é 🙂 \x1b", "2024", "y, {z}"]
    rows = [[n % 7] * 7 + [["no", "a, b"][n % 2]] for n in range(60)]
    write_table(tmp_path / "null.csv", rows, names)
    command(capsys, "init", "null.csv", "--label", "y, {z}", "--epsilon=1000")
    task = load_federation(tmp_path / "federation.yaml").task
    assert [*task.columns, task.label] == [name.replace("\n", " ") for name in names]
    assert list(task.classes) == ["a, b", "no"]
    command(capsys, "check", "federation.yaml")


def test_it_takes_no_value_from_the_sites_rows_but_common_classes(tmp_path, capsys):
    def written(seed, *options):
        for count, site in enumerate(["lyon", "lima"], 1111 + seed):
            rows = [[*row[:4], seed, row[5]] for row in patients(count, seed)]
            rows[0][5] = f"rare{seed}"
            write_table(tmp_path / f"{site}.csv", rows)
        (tmp_path / "federation.yaml").unlink(missing_ok=True)
        said = command(capsys, "init", "lyon.csv", "lima.csv", "--label", "outcome", *options).out
        return (tmp_path / "federation.yaml").read_text(), said

    assert written(1) == written(2)
    assert "there are others" in written(1)[1].replace("\n", " ")
    write_table(tmp_path / "public.csv", [[*row[:4], 0, row[5]] for row in patients(50)])
    assert written(1, "--test", "public.csv") == written(2, "--test", "public.csv")
    assert "lima: 1,113 rows" in command(capsys, "check", "federation.yaml").out


def test_it_asks_for_a_missing_header(tmp_path, capsys):
    (tmp_path / "bare.csv").write_text(as_csv(patients(1500)))
    assert "--header" in command(capsys, "init", "bare.csv", code=2).err
    command(capsys, "init", "bare.csv", "--header", ",".join(HEADER))
    command(capsys, "check", "federation.yaml")


@pytest.mark.parametrize(("epsilon", "model"), [(1, "linear"), (4, "additive")])
def test_it_chooses_curves_where_the_rows_can_pay_for_them(tmp_path, capsys, epsilon, model):
    write_table(tmp_path / "all.csv", patients(3000))
    command(capsys, "init", "all.csv", "--epsilon", epsilon)
    assert load_federation(tmp_path / "federation.yaml").task.model == model


def test_it_takes_no_row_with_an_odd_number_for_the_header(tmp_path, capsys):
    rows = [[f"Person {n}", 20 + n % 60, "ab"[n % 2], "north"] for n in range(3000)]
    (tmp_path / "bare.csv").write_text(as_csv([["Jane Doe", "90+", "rare", "north"], *rows]))
    assert "header row" in command(capsys, "init", "bare.csv", "--kind=describe", code=2).err


def test_a_sites_own_file_is_never_public_and_an_id_is_never_the_label(tmp_path, capsys):
    rows = cohort(30_000)[["age", "ill", "id"]].assign(id=lambda own: own.id // 30)
    rows.to_csv("a.csv", index=False)
    said = command(capsys, "init", "a.csv", "--kind=describe", "--public=./a.csv", code=2).err
    assert "overlaps the private a.csv" in said
    command(capsys, "init", "a.csv")
    federation = load_federation(tmp_path / "federation.yaml")
    assert (federation.task.label, federation.privacy.person) == ("ill", "id")


def test_classes_of_equal_size_pass_the_check(tmp_path, capsys):
    cohort(2000)[["age"]].assign(ill=[0, 1] * 1000).to_csv("all.csv", index=False)
    command(capsys, "init", "all.csv", "--silos=1")
    command(capsys, "check", "federation.yaml")
