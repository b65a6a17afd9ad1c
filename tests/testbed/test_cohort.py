"""A cohort with no public rows, from its description to a checked model, as real processes."""

import json
import re

import pytest
from selenium.webdriver.common.by import By

import steelyard
from steelyard.core.errors import InputError
from tests.cohorts import COLUMNS, FOLLOW_UP, cohort, federation
from tests.helpers import command

MARKUP = "<b>$x$</b>"
WARDS = {"ward": {"categories": ["heart", "lung", MARKUP]}}
TASKS = {
    "table": {"kind": "describe", "columns": COLUMNS | WARDS | {"lab": "number"}, "by": "ward"},
    "deaths": FOLLOW_UP | {"columns": WARDS, "by": "ward"},
    "risk": {"label": "ill", "classes": [0, 1], "columns": list(COLUMNS), "model": "additive"},
    "again": {"kind": "evaluate", "of": "risk"},
}
LONE_NUMBER, LONE_WORD = 7654321.25, "onlyone"


def run(folder, content, name, task):
    study = {"name": name, "epsilon": 3, "task": task}
    study |= {} if "kind" in task else {"training": {"rounds": 20}}
    return steelyard.run(content, folder / "out", study=study, folder=folder)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("cohort"), cohort(8000).replace({"skin": MARKUP})
    rows.loc[0, ["lab", "ward"]] = LONE_NUMBER, LONE_WORD
    content = federation(folder, rows, None, {"epsilon": 12})
    return folder, content, {name: run(folder, content, name, TASKS[name]) for name in TASKS}


def test_each_result_is_right(ran):
    found = {name: own.result for name, own in ran[2].items()}

    def assert_near(interval, exact):
        assert interval.value == pytest.approx(exact, abs=2 * (interval.high - interval.low))

    assert_near(found["table"].groups["all"].columns["age"].mean, cohort(8000).age.mean())
    assert_near(found["deaths"].groups["lung"].curve[8], 0.368)
    assert found["deaths"].test.p_value < 1e-6
    assert found["risk"].scores["auroc"].high > 0.75
    assert_near(found["risk"].scores["auroc"], found["again"].scores["auroc"].value)
    assert list(found["again"].pools) == ["north", "south"]
    assert found["again"].rows == "held-out"


def test_a_value_that_one_row_holds_is_only_in_its_silos_bundle(ran):
    files = [path for path in (ran[0] / "out").rglob("*") if path.is_file()]
    lone = re.compile(rf"{LONE_WORD}|7\.?6543[12]".encode())
    holders = {
        path.relative_to(ran[0]).parts[:3] for path in files if lone.search(path.read_bytes())
    }
    assert holders == {("out", "silos", "a")}
    model = ran[2]["risk"].load_model().preprocessing.learned.columns
    assert max(knot for curve in model.curves for knot in curve.knots) < 1000


def test_every_output_says_what_it_cost_and_that_it_was_a_rehearsal(ran):
    for own in ran[2].values():
        assert own.report["public_rows"] == 0
        texts = [(own.out / name).read_text() for name in ("results.csv", "report.html")]
        for text in *texts, own._repr_html_():
            assert "a rehearsal" in text and "for life" not in text


@pytest.mark.parametrize(
    ("name", "words"),
    [("table", MARKUP), ("deaths", MARKUP), ("risk", "effect"), ("again", "false alarms")],
)
def test_the_page_draws_the_result_and_names_stay_text(ran, browser, name, words):
    browser.get((ran[2][name].out / "report.html").as_uri())
    labels = [own.text for own in browser.find_elements(By.CSS_SELECTOR, "svg text")]
    assert [label for label in labels if words in label]
    assert not browser.find_elements(By.CSS_SELECTOR, "table b, svg b, script, [src]")
    assert not browser.get_log("browser")


def test_a_silo_learns_offline_whether_joining_paid(ran, capsys):
    silo, ledger = ran[0] / "out/silos/c", (ran[0] / "out/silos/c/ledger.sqlite").read_bytes()
    words = "score", silo, ran[2]["risk"].out, "--study=risk"
    found = json.loads(command(capsys, *words, "--json").out)
    assert found["rows"] + found["trained_rows"] == 800
    assert found["federated"]["scores"]["auroc"]["high"] > 0.7
    assert found["alone"]["scores"]["auroc"]["high"] > 0.6
    assert "not private" in command(capsys, *words).out
    assert (silo / "ledger.sqlite").read_bytes() == ledger


def test_a_model_is_not_scored_on_a_new_seal(ran):
    folder, content, _ = ran
    (folder / "c.csv").write_text((folder / "c.csv").read_text() + "\n")
    with pytest.raises(InputError, match="sealed anew"):
        run(folder, content, "once more", TASKS["again"])
