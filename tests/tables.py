"""Tables with a file for each site: invented ones, and the real ones where they are present."""

import csv
import gzip
from collections import defaultdict

import numpy as np

from steelyard_cli.main import main


def write_sites(folder, header, rows_by_site, label):
    """Has `init` write the federation file. The site called `test` is public."""
    for site, rows in rows_by_site.items():
        with (folder / f"{site}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
    file, test = folder / "federation.yaml", folder / "test.csv"
    sites = [folder / f"{site}.csv" for site in rows_by_site if site != "test"]
    assert not main(
        list(map(str, ["init", *sites, "--test", test, "--label", label, "--out", file]))
    )
    file.write_text(file.read_text().replace("model: additive", "model: linear"))
    return file


def real_sites(real_data, folder, table, label):
    by_site = defaultdict(list)
    with gzip.open(real_data / "tables" / f"{table}.csv.gz", "rt") as file:
        (_, *header), *rows = csv.reader(file)
    for site, *cells in rows:
        by_site[site].append(cells)
    return write_sites(folder, header, by_site, label)


def rare_outcome(risk_score, rng):
    return (rng.logistic(size=len(risk_score)) < risk_score - 3.4).astype(int)


def invented_sites(folder, outcome=rare_outcome, sizes=(12_000, 5_000, 900, 120)):
    """Eight columns of which two matter, at sites that differ a hundredfold in size."""
    rng, by_site = np.random.default_rng(0), {}
    for site, size in [*zip("abcdefgh", sizes, strict=False), ("test", 20_000)]:
        columns = rng.normal(size=(size, 8)).round(3)
        labels = outcome(columns[:, 0] - 0.6 * columns[:, 1], rng).tolist()
        by_site[site] = [[*row, label] for row, label in zip(columns.tolist(), labels, strict=True)]
    return write_sites(folder, [*(f"x{n}" for n in range(8)), "outcome"], by_site, "outcome")
