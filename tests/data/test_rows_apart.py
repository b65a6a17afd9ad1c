"""Under `unit: record`, a file reads as under `unit: silo`, and its rows are sealed into slots."""

import numpy as np
import pytest

from steelyard.core.clipping import Terms
from steelyard.core.errors import InputError
from steelyard.data.sealing import seal_source
from steelyard.studies.train.dataset import TrainingData
from steelyard.studies.train.model.building import open_task
from steelyard.studies.train.task import Rows
from steelyard.testbed.bundling import bundles_of
from steelyard.testbed.provisioning import provision
from tests.helpers import command, federation, rows_by_silo, sealed_rows
from tests.studies.train.rig import Learner

HEADER = ["age", "note", "y"]


def site(name="site.csv", rows=60, unit="record", **task):
    table = {"label": "y", "classes": ["no", "yes"], "columns": {"age": {"range": [0, 2000]}}}
    regions = {"main": [{"name": "site", "data": name, "rows": rows}]}
    return federation(regions, {"unit": unit}, **(table if name == "site.csv" else {}) | task)


def lines_of(delimiter):
    rows = [[str(20 + n), "height 5'11\"" * (n == 50), ["no", "yes"][n % 2]] for n in range(60)]
    return [delimiter.join(row) for row in rows]


def read(folder, lines, **task):
    (folder / "site.csv").write_text("\n".join(lines) + "\n")
    return rows_by_silo(site(**task), folder)["site"]


def seal(folder, **task):
    return seal_source(
        TrainingData(site(**task), folder), "site", folder / "site.csv", None
    ).examples


def contents(examples):
    """The rows that it holds, whatever their seats."""
    return sorted(np.column_stack([examples.inputs, examples.targets])[examples.held].tolist())


def test_a_row_cannot_close_a_quote_in_the_title_and_become_the_header(tmp_path):
    lines = ['"Title', ",".join(HEADER), *lines_of(",")]
    before = read(tmp_path, lines)
    assert len(before) == 60
    # The quote opens a cell of its own, which would run to the one in row 50.
    with pytest.raises(InputError, match="line 6: a quote opens here and closes on line 53"):
        read(tmp_path, [*lines[:5], '",y,age', *lines[6:]])


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_line_break_in_a_cell_makes_no_second_row(tmp_path, ending):
    lines = [",".join(HEADER), *lines_of(",")]
    clean = read(tmp_path, lines)
    lines[4] = '23,"pasted\n99,,no\nlines",yes'
    (tmp_path / "site.csv").write_bytes(ending.join(lines).encode())
    assert len(clean) == 60
    assert contents(seal(tmp_path)) == contents(seal(tmp_path, unit="silo")) == contents(clean)


@pytest.mark.parametrize("encoding", ["iso2022_jp", "UTF7", "hz", "euc-kr", "unicode_escape"])
def test_an_encoding_that_carries_state_reads_as_under_unit_silo(tmp_path, encoding):
    columns = {"age": {"range": [0, 2000]}, "note": {"categories": ["大", "小"]}}
    rows = [f"{20 + n},{'大小'[n % 3 == 0]},{['no', 'yes'][n % 2]}" for n in range(60)]
    text = "\n".join([",".join(HEADER), *rows])
    (tmp_path / "site.csv").write_bytes(text.encode())
    expected = seal(tmp_path, columns=columns)
    assert sorted(expected.inputs[:, 1:].sum(0)) == [20, 40]
    (tmp_path / "site.csv").write_bytes(text.encode(encoding))
    for unit in "record", "silo":
        found = seal(tmp_path, unit=unit, columns=columns, encoding=encoding)
        assert contents(found) == contents(expected)


def test_blank_lines_take_no_slot_and_empty_slots_cost_nothing(tmp_path, caplog):
    def total(examples):
        declared = site(rows=len(examples), holdout=0)
        learner = Learner(declared, open_task(declared, tmp_path), Rows.of(examples), "site")
        return len(examples) / 60 * learner.payload(np.zeros(4, np.float32), Terms(1.0)).body

    lines = [",".join(HEADER), *lines_of(",")]
    dense = read(tmp_path, lines)
    read(tmp_path, [*lines[:30], "", ",,", *lines[30:], "Total,,"])
    assert contents(seal(tmp_path)) == contents(dense)
    roomy = site(rows=63)
    _, silos = bundles_of(roomy, provision(roomy, tmp_path, tmp_path / "out"))
    spaced = sealed_rows(silos["site"])
    assert (len(spaced), spaced.count) == (63, 60)
    np.testing.assert_allclose(total(spaced), total(dense), atol=1e-7)
    (said,) = {message.partition("site.csv, ")[2] for message in caplog.messages}
    assert said == "line 64: there is no label (1 of 61 rows): left out."


def test_a_file_with_many_bad_rows_is_neither_sealed_nor_simulated(tmp_path):
    lines = [",".join(HEADER), *lines_of(",")]
    with pytest.raises(InputError, match="the label `perhaps`"):
        read(tmp_path, lines[:40] + ["30,,perhaps"] * 21)
    with pytest.raises(InputError, match="the label `perhaps`"):
        seal(tmp_path)


@pytest.mark.parametrize(("first_x", "first_y"), [(0, -0.0), (np.nan, 0), (0, 7)])
def test_an_array_row_changes_no_other(tmp_path, first_x, first_y):
    x, y = np.random.default_rng(0).normal(size=(100, 21)), np.arange(100.0) % 2
    np.savez(tmp_path / "public.npz", x=x, y=y)
    found = []
    for x[0, 0], y[0] in (1, 0), (first_x, first_y):
        np.savez(tmp_path / "site.npz", x=x, y=y)
        arrays = site("site.npz", 100, test="public.npz", components=5)
        found.append(rows_by_silo(arrays, tmp_path)["site"])
    np.testing.assert_array_equal(found[0].inputs[1:], found[1].inputs[-99:])
    np.testing.assert_array_equal(found[0].targets[1:], found[1].targets[-99:])


@pytest.mark.parametrize("key", ["public", "test", "data"])
@pytest.mark.parametrize("name", ["site.csv", "./link.csv", "."])
def test_a_silos_own_file_cannot_be_named_as_public(tmp_path, key, name):
    read(tmp_path, [",".join(HEADER), *lines_of(",")])
    (tmp_path / "link.csv").hardlink_to(tmp_path / "site.csv")
    with pytest.raises(InputError, match=f"^task.{key}: .* overlaps the private `data` of `site`"):
        open_task(site(**{key: name}), tmp_path)


def test_init_takes_no_row_for_the_header(tmp_path, capsys):
    rows = "".join(f"P{n},Alice Smith{n},HIV,outcome\n" for n in range(30))
    paths = [tmp_path / "lyon.csv", tmp_path / "lima.csv"]
    for path in paths:
        path.write_text(f",name,diagnosis,outcome\n{rows}")
    out = "--out", tmp_path / "federation.yaml"
    assert "--label" in command(capsys, "init", *paths, *out, code=2).err
    command(capsys, "init", *paths, *out, "--label=outcome", "--classes=a,b", "--epsilon=1000")
    assert "diagnosis: category" in out[1].read_text()
    assert "HIV" not in out[1].read_text()
