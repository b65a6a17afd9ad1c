"""Share the Wisconsin breast-cancer data among five hospitals, each with its own CSV habits.

The data is by Wolberg, Mangasarian, Street and Street (1993), under CC BY 4.0, and comes with
scikit-learn.
"""

import csv
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

PATIENTS = {"public": 119, "lyon": 110, "porto": 90, "gdansk": 90, "lima": 80, "quito": 80}

cancer = load_breast_cancer()
header = [*map(str, cancer.feature_names), "diagnosis"]
patients = [
    [*map(str, measures), str(cancer.target_names[target])]
    for measures, target in zip(cancer.data, cancer.target, strict=True)
]
order = iter(np.random.default_rng(0).permutation(len(patients)))
folder = Path(__file__).parent / "data"
folder.mkdir(exist_ok=True)

for site, count in PATIENTS.items():
    table = [header, *(patients[next(order)] for _ in range(count))]
    if site == "lyon":
        table = [[cell.replace(".", ",") for cell in row] for row in table]
    elif site == "porto":
        table = [[cell.upper() for cell in reversed(row)] for row in table]
    elif site == "lima":
        table = [["Biopsies, second quarter"], [], *table]
    with (folder / f"{site}.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter={"lyon": ";", "gdansk": "\t"}.get(site, ",")).writerows(table)
print(f"Wrote {len(PATIENTS)} tables to {folder}")
