"""Under `unit: record`, what one row holds changes no other row, no seat and no start-up."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from steelyard.studies.train.rows import Testbed, silo_rows

from steelyard.core.clipping import Terms
from steelyard.core.errors import InputError
from steelyard.studies.train.contribution import Learner
from steelyard.studies.train.model.building import open_task
from steelyard.studies.train.task import Rows, Task
from steelyard.testbed.bundling import stage
from tests.helpers import command, federation

HEADER = ["age", "note", "y"]
PIECES = [*',;\t|". -', '""', "1,5", "1.234", "1e400", "yes", "\0", "\r", "\udce9", *HEADER]


def site(name="site.csv", rows=60, **task):
    table = {"label": "y", "classes": ["no", "yes"], "columns": {"age": {"range": [0, 2000]}}}
    regions = {"main": [{"name": "site", "data": name, "rows": rows}]}
    return federation(regions, {"unit": "record"}, **(table if name == "site.csv" else {}) | task)


def lines_of(delimiter):
    rows = [[str(20 + n), "height 5'11\"" * (n == 50), ["no", "yes"][n % 2]] for n in range(60)]
    return [delimiter.join(row) for row in rows]


def read(folder, lines, **task):
    (folder / "site.csv").write_text("\n".join(lines) + "\n", errors="surrogateescape")
    return silo_rows(site(**task), folder, "site")


@pytest.mark.parametrize("form", [",", ";", "no header"])
@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(line=st.lists(st.sampled_from(PIECES)).map("".join), seat=st.integers(0, 59))
@example(line='30,"see notes,no', seat=3)
@example(line="30;asked about x,age,y,z;no", seat=5)
@example(line="note,note,y", seat=0)
@example(line="y,note,age", seat=0)
@example(line="age;note;y", seat=0)
@example(line="30,Jos\udce9,no", seat=5)
@example(line="1.234;ok;no", seat=5)
@example(line="30,a\r31,b,yes", seat=5)
@example(line="", seat=59)
def test_any_line_changes_only_its_own_seat(tmp_path, form, line, seat):
    lines = lines_of(form if len(form) == 1 else ",")
    head, task = ([form.join(HEADER)], {}) if len(form) == 1 else ([], {"header": HEADER})
    before = read(tmp_path, head + lines, **task)
    after = read(tmp_path, head + lines[:seat] + [line] + lines[seat + 1 :], **task)
    others = torch.arange(60) != seat
    assert before.count == len(before) == len(after) == 60
    assert torch.equal(after.inputs[others], before.inputs[others])
    assert torch.equal(after.targets[others], before.targets[others])


def test_a_row_cannot_close_a_quote_in_the_title_and_become_the_header(tmp_path):
    lines = ['"Title', ",".join(HEADER), *lines_of(",")]
    before = read(tmp_path, lines)
    after = read(tmp_path, [*lines[:5], '",y,age', *lines[6:]])
    assert len(after) == 60 and torch.equal(after.inputs[4:], before.inputs[4:])


def test_a_line_break_in_a_cell_makes_no_second_row(tmp_path):
    lines = [",".join(HEADER), *lines_of(",")]
    clean = read(tmp_path, lines)
    lines[4] = '23,"pasted\n99,,no\nlines",yes'
    (tmp_path / "site.csv").write_bytes("\r\n".join(lines).encode())
    assert torch.equal(silo_rows(site(), tmp_path, "site").inputs, clean.inputs)
    (tmp_path / "site.csv").write_bytes("\n".join(lines).encode())
    with pytest.raises(InputError, match="line 5: a quote does not close"):
        Testbed(site(), tmp_path)
    (tmp_path / "site.csv").write_bytes(b"age,note,y\r\n20,,no\n21,,yes\n")
    with pytest.raises(InputError, match="line 2: lines end in more than one way"):
        Testbed(site(), tmp_path)
    (tmp_path / "site.csv").write_bytes(b"20,,no\r21,,yes\r")
    with pytest.raises(InputError, match="its lines end in CR alone"):
        Testbed(site(header=HEADER), tmp_path)


@pytest.mark.parametrize("encoding", ["iso2022_jp", "UTF7", "hz", "euc-kr", "unicode_escape"])
def test_an_encoding_that_carries_state_from_row_to_row_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="one row's bytes can change how later rows are read"):
        read(tmp_path, [",".join(HEADER), *lines_of(",")], encoding=encoding)


def test_empty_seats_cost_nothing_and_survive_provisioning(tmp_path, caplog):
    def payload(rows):
        learner = Learner(site(), open_task(site(), tmp_path), rows, "site")
        return learner.payload(np.zeros(4, np.float32), Terms(1.0)).body

    lines = [",".join(HEADER), *lines_of(",")]
    dense = payload(read(tmp_path, lines))
    spaced = read(tmp_path, [*lines[:30], "", ",,", *lines[30:], "Total,,"])
    assert (len(spaced), spaced.count) == (63, 60)
    np.testing.assert_allclose(payload(spaced), dense, atol=1e-7)
    assert not caplog.text
    staged, _ = stage(site(), tmp_path, tmp_path / "cloud", {"site": tmp_path / "site"})
    assert torch.equal(silo_rows(staged, tmp_path / "site", "site").present, spaced.present)


class OwnLinear(torch.nn.Linear):
    """Not taken for the built-in head, whose gradients have a closed form."""


@pytest.mark.parametrize("layer", [torch.nn.Linear, OwnLinear])
def test_the_order_of_images_does_not_matter_even_to_rounding(layer):
    images = site("photos", 37, encoder="any")
    generator = torch.Generator().manual_seed(0)
    inputs, targets = torch.randn(37, 21, generator=generator), torch.arange(37) % 23
    # Equal, huge weights for every class leave only rounding error in the logits' differences.
    weights = 1e10 * torch.randn(21, generator=generator).repeat(23)
    model = torch.cat([weights, torch.zeros(23)]).numpy()
    task = Task(lambda: layer(21, 23))
    learners = [
        Learner(images, task, Rows(inputs.roll(shift, 0), targets.roll(shift)), "site")
        for shift in (0, 1)
    ]
    assert learners[0]._trainer.prepare(Rows(inputs, targets)).batch == 1, "each image runs alone"
    first, second = (learner.payload(model, Terms(1.0)).body for learner in learners)
    np.testing.assert_allclose(first, second, atol=1e-12)


def test_what_a_starting_silo_only_logs_is_refused_elsewhere(tmp_path, caplog):
    lines = [",".join(HEADER), *lines_of(",")]
    assert read(tmp_path, lines[:40] + ["30,,perhaps"] * 21).count == 39
    assert "the label `perhaps`" in caplog.text
    with pytest.raises(InputError, match="the label `perhaps`"):
        Testbed(site(), tmp_path)


@pytest.mark.parametrize(("first_x", "first_y"), [(0, -0.0), (np.nan, 0), (0, 7)])
def test_an_array_row_changes_only_its_own_seat(tmp_path, first_x, first_y):
    x, y = np.random.default_rng(0).normal(size=(100, 21)), np.arange(100.0) % 2
    np.savez(tmp_path / "public.npz", x=x, y=y)
    found = []
    for x[0, 0], y[0] in (1, 0), (first_x, first_y):
        np.savez(tmp_path / "site.npz", x=x, y=y)
        arrays = site("site.npz", 100, test="public.npz", components=5)
        found.append(silo_rows(arrays, tmp_path, "site"))
    assert torch.equal(found[0].inputs[1:], found[1].inputs[1:])
    assert torch.equal(found[0].targets[1:], found[1].targets[1:])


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
    command(capsys, "init", *paths, *out, "--label", "outcome")
    assert "diagnosis: {}" in out[1].read_text()
    assert "HIV" not in out[1].read_text()
