import csv
import io
import re
from pathlib import Path

import numpy as np

from steelyard.config.loading import validate_federation
from steelyard.data.sealed_rows import SEALED_ROWS, SealedRows
from steelyard.simulation.holdings import Holdings
from steelyard.studies.train.dataset import TrainingData
from steelyard_cli.main import main

ROOT = Path(__file__).parents[1]
HEADER = ["age", "weight", "income", "smoker", "city", "outcome"]


def federation(regions=None, privacy=None, training=None, **task):
    content = {
        "regions": regions or {"main": 4},
        "privacy": {"epsilon": 1} | (privacy or {}),
        "training": training or {},
        "task": task,
    }
    return validate_federation(content, "test")


def patients(count, seed=0):
    """Rows of text whose outcome follows from age and smoking."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        age, smoker = rng.integers(20, 90), rng.random() < 0.4
        weight = "" if rng.random() < 0.1 else f"{rng.normal(80, 10):.1f}"
        city = rng.choice(["Zürich", "São Paulo", "New York"])
        outcome = "yes" if age + 20 * smoker + rng.normal(0, 3) > 63 else "no"
        income = f"{rng.uniform(900, 50_000):.2f}"
        rows.append([str(age), weight, income, "yes" if smoker else "no", str(city), outcome])
    return rows


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def write_table(path, rows, header=HEADER):
    path.write_text(as_csv([header, *rows]))
    return path


def read_site(folder, content, **task):
    """The examples of a silo whose file holds `content`, beside clean public rows."""
    if not (folder / "public.csv").exists():
        write_table(folder / "public.csv", patients(80, seed=1))
    (folder / "site.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    settings = {"test": "public.csv", "label": "outcome"} | task
    site = federation({"main": [{"name": "site", "data": "site.csv"}]}, **settings)
    return TrainingData(site, folder).own("site").examples


def rows_by_silo(federation, folder, seed=0):
    """Every silo's examples, with no empty slot among them."""
    return Holdings(TrainingData(federation, folder)).rows(seed)


def sealed_rows(bundle):
    return SealedRows.load(bundle.study_folder / SEALED_ROWS).examples


def write_blobs(path, rows=1200, classes=2, width=6, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(rows + 400) % classes
    features = rng.normal(size=(rows + 400, width)) + 3 * rng.normal(size=(classes, width))[labels]
    np.savez(
        path,
        train_x=features[:rows],
        train_y=labels[:rows],
        test_x=features[rows : rows + 200],
        test_y=labels[rows : rows + 200],
        public_x=features[rows + 200 :],
    )
    return path


def command(capsys, *words, code=0):
    """Run a command in this process, and return what it printed."""
    capsys.readouterr()
    found = main([str(word) for word in words])
    printed = capsys.readouterr()
    assert found == code, printed
    return printed


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)
