import csv
import io

from tests.cohorts import EXACT, cohort, results

NASTY = ["=1+1", "@SUM(A1)", "-2+3", "<script>"]


def test_names_stay_text_in_a_spreadsheet_and_a_notebook(tmp_path):
    rows = cohort(800).assign(**{"+cmd": NASTY * 200})
    columns = {"+cmd": {"categories": NASTY}, "risk": {"range": [-9, 9]}}
    task = {"kind": "describe", "columns": columns, "by": "+cmd"}
    (found,) = results(tmp_path, rows, task, EXACT)
    lines = list(csv.DictReader(io.StringIO(found.as_csv(["=note"]).decode("utf-8-sig"))))
    texts = {line[key] for line in lines for key in ("table", "row", "column", "note")}
    assert {"'=1+1", "'=note"} <= texts
    assert not [text for text in texts if text.startswith(("=", "+", "-", "@"))]
    mean = next(line for line in lines if line["row"].startswith("risk: mean"))
    assert float(mean["low"]) <= float(mean["value"]) <= float(mean["high"]) < 0
    assert "<table>" in found._repr_html_() and "<script>" not in found._repr_html_()
