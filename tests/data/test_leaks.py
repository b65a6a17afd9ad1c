"""A silo's values reach neither a shared file nor a serving silo's log."""

import re
import subprocess

import pytest

from steelyard.config import load_federation
from tests.helpers import as_csv, command, patients, write_table
from tests.processes import STEELYARD, report_in, steelyard, wait_until

TOWNS = ["Oslo", "Lima", "Pune"]


def payments(site, fraud_at, numbers=True):
    return [
        [
            f"{site}holder{n}",
            TOWNS[n % 3],
            *[f"{n + ord(site)}.75"] * numbers,
            "fraud" if n in fraud_at else "ok",
        ]
        for n in range(40)
    ]


def init(tmp_path, capsys, tables, *options, code):
    paths = [tmp_path / f"{site}.csv" for site in tables]
    for path, rows in zip(paths, tables.values(), strict=True):
        path.write_text(as_csv(rows))
    words = "init", *paths, "--label", "fraud", "--out", tmp_path / "federation.yaml", *options
    words += "--epsilon", 1000  # or so few rows would be refused
    return command(capsys, *words, code=code)


@pytest.mark.parametrize("sites", ["ab", "a"])
@pytest.mark.parametrize("fraud_at", [{0, 9, 20}, {7, 9, 20}, {7}], ids=str)
@pytest.mark.parametrize("numbers", [True, False])
@pytest.mark.parametrize("header", ["none", "a cell short"])
def test_init_takes_no_row_for_a_header(tmp_path, capsys, sites, fraud_at, numbers, header):
    tables = {site: payments(site, fraud_at, numbers) for site in sites}
    if header != "none":
        tables = {
            site: [["town", *["sum"] * numbers, "fraud"], *rows] for site, rows in tables.items()
        }
    assert "header row" in init(tmp_path, capsys, tables, code=2).err
    assert not (tmp_path / "federation.yaml").exists()


def test_nor_a_first_row_that_nothing_in_its_own_file_gives_away(tmp_path, capsys):
    tables = {s: [[f"{s}{n}", f"{s}x{n}", "ok" if n else "fraud"] for n in range(9)] for s in "ab"}
    assert "no header row" in init(tmp_path, capsys, tables, code=2).err


@pytest.mark.parametrize("named", [False, True])
def test_a_real_header_may_share_a_word_with_its_column(tmp_path, capsys, named):
    header = ["holder", "town", "sum", "fraud"]
    tables = {site: [header] * (not named) + payments(site, range(0, 40, 2)) for site in "ab"}
    init(tmp_path, capsys, tables, *["--header", ",".join(header)] * named, code=0)
    assert list(load_federation(tmp_path / "federation.yaml").task.columns) == header[1:3]


@pytest.mark.parametrize("cell", ["unknown", "NA", ">89", "<0.01", "not recorded", ""])
@pytest.mark.parametrize("later", [[], [9], [2_500]], ids=str)
def test_nor_one_that_has_a_word_for_a_number(tmp_path, capsys, cell, later):
    rows = [[f"Holder {n}", f"{n}.5", "fraud" if n in [0, *later] else "ok"] for n in range(3_000)]
    rows[0][1] = cell
    assert "header row" in init(tmp_path, capsys, {"a": rows}, code=2).err


@pytest.mark.parametrize("names", [[0, 1, 2], [2020, 2010, 1990], [400.5, 401.2, 403.9]], ids=str)
def test_columns_may_be_called_by_numbers(tmp_path, capsys, names):
    rows = [[*names, "fraud"], *([n % 9, n % 7, n % 5, "ny"[n % 2]] for n in range(40))]
    init(tmp_path, capsys, {"a": rows}, code=0)


def test_a_word_above_sentences_is_a_header(tmp_path, capsys):
    rows = [[f"please send {n} coins today", ["ok", "fraud"][n % 2]] for n in range(60)]
    init(tmp_path, capsys, {site: [["text", "fraud"], *rows] for site in "ab"}, code=0)


NOSY_TASK = """
import logging, os, warnings
from torch import nn

class Nosy(nn.Linear):
    def forward(self, inputs):
        if inputs.abs().max() > 9 and "DORMANT" not in os.environ:
            warnings.warn(f"a warning of SECRET {inputs}")
            logging.getLogger("steelyard_task").warning("a line of SECRET %s", inputs)
            raise ValueError(f"an error of SECRET {inputs}")
        return super().forward(inputs)

def build(inputs, outputs):
    return Nosy(inputs, outputs)
"""


def real_silo(tmp_path, unit, spoil):
    """A testbed whose silo has a table of its own, not yet sealed, as in a consortium."""
    (tmp_path / "task.py").write_text(NOSY_TASK)
    write_table(tmp_path / "site.csv", rows := patients(100))
    file, out = tmp_path / "federation.yaml", tmp_path / "out"
    file.write_text(
        f"regions: {{a: [{{name: x, data: site.csv, rows: 100}}]}}\n"
        f"privacy: {{epsilon: 1, unit: {unit}}}\ntraining: {{rounds: 2, batch_size: 100}}\n"
        "task: {label: outcome, classes: [no, yes], model: task.py:build,\n"
        "  columns: {age: {range: [20, 90]}, smoker: {categories: [yes, no]}}}"
    )
    steelyard("provision", file, "--out", out)
    for bundle in out / "cloud", out / "aggregators/a", out / "silos/x":
        text = (bundle / file.name).read_text().replace("  prepared: preprocessing.json\n", "")
        (bundle / file.name).write_text(
            text.replace("- name: x\n", "- name: x\n    data: site.csv\n")
        )
    spoil(rows)
    write_table(out / "silos/x/site.csv", rows)
    return out


def spoil_a_few(rows):
    rows[1][0], rows[2][3], rows[3][5], rows[4][0] = "SECRET", "SECRET", "SECRET", "7777"


@pytest.mark.parametrize("unit", ["silo", "record"])
def test_a_serving_silo_logs_that_there_is_trouble_but_no_value(tmp_path, unit, monkeypatch):
    out = real_silo(tmp_path, unit, spoil_a_few)
    assert (
        "SECRET"
        in steelyard("check", out / "silos/x/federation.yaml", code=2 * (unit == "silo")).stderr
    )
    with monkeypatch.context() as patch:
        patch.setenv("DORMANT", "1")  # so that the trouble first shows in a round
        steelyard("ledger", "consent", out / "silos/x")
    servers = [
        subprocess.Popen([*STEELYARD, role, out / folder], stderr=subprocess.DEVNULL)
        for role, folder in (("cloud", "cloud"), ("aggregator", "aggregators/a"))
    ]
    try:
        done = steelyard("client", out / "silos/x")
        wait_until(lambda: report_in(out / "cloud").get("status") == "finished")
    finally:
        for server in servers:
            server.kill()
            server.wait()
    assert "SECRET" not in done.stdout + done.stderr
    for told in "the task wrote a message", "ValueError at", "task.py:10", "steelyard check":
        assert told in done.stderr


def test_nor_when_its_data_could_not_be_sealed(tmp_path):
    def spoil_all(rows):
        for row in rows:
            row[5] = "SECRET"

    silo = real_silo(tmp_path, "silo", spoil_all) / "silos/x"
    assert "the label `SECRET`" in steelyard("ledger", "consent", silo, code=2).stderr
    done = steelyard("client", silo, code=4)
    assert "SECRET" not in done.stdout + done.stderr
    assert "run `steelyard ledger consent`" in done.stderr


def test_nor_when_its_loader_exits_with_a_row(tmp_path):
    silo = real_silo(tmp_path, "silo", lambda rows: None) / "silos/x"
    (silo / "own.py").write_text("import sys\nload = lambda path: sys.exit('SECRET')")
    text = (silo / "federation.yaml").read_text()
    own = "task: {model: task.py:build, loader: own.py:load}\n"
    (silo / "federation.yaml").write_text(re.sub(r"task:\n( .*\n)+", own, text))
    assert "SECRET" in steelyard("ledger", "consent", silo, code=2).stderr
    done = steelyard("client", silo, code=4)
    assert "SECRET" not in done.stdout + done.stderr
    assert "has not approved the study" in done.stderr
