"""The errors of descriptions, survival curves and private scores, on the real tables."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from lifelines import KaplanMeierFitter

import steelyard
from experiments.common import data_options, print_table
from experiments.real_tables import LABELS, Sites, scored_runs
from steelyard.studies.describe.findings import CategorySummary

QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
FOLLOW_UP = {"kind": "survival", "time": "futime", "event": "death", "horizon": 4500}


def describing(sites: Sites, runs: int) -> Iterator[list[object]]:
    columns = sites.columns(LABELS[sites.name])
    content = sites.federation({"kind": "describe", "columns": columns}, epsilon=0.5)
    passed = []
    for result in steelyard.simulate(content, runs, folder=sites.folder).results:
        shares, means, quartiles = [], [], []
        for name, found in result.groups["all"].columns.items():
            values = sites.pooled[name].dropna()
            shares.append(abs(found.missing.value - sites.pooled[name].isna().mean()) <= 0.01)
            if isinstance(found, CategorySummary):
                exact = values.astype(str).value_counts(normalize=True)
                shares += [abs(own.value - exact[key]) <= 0.01 for key, own in found.shares.items()]
                continue
            near = 0.02 * np.ptp(found.range)
            means.append(abs(found.mean.value - values.mean()) <= near)
            for key, share in QUARTILES.items():
                value = getattr(found, key).value
                in_rank = (
                    (values < value).mean() - 0.015 <= share <= (values <= value).mean() + 0.015
                )
                quartiles.append(in_rank or abs(value - values.quantile(share)) <= near)
        passed.append([all(shares), all(means), all(quartiles), all(shares + means + quartiles)])
    names = "every share within 1 point", "every mean within 2%", "every quartile near", "all three"
    for name, share in zip(names, np.mean(passed, axis=0), strict=True):
        yield [f"describe `{sites.name}`, epsilon 0.5", f"runs with {name}", f"{share:.1%}", runs]


def following_up(sites: Sites, runs: int) -> Iterator[list[object]]:
    exact = KaplanMeierFitter().fit(sites.pooled.futime, sites.pooled.death)
    found = steelyard.simulate(sites.federation(FOLLOW_UP, epsilon=0.5), runs, folder=sites.folder)
    curves = [result.groups["all"].curve for result in found.results]
    wanted = exact.predict([point.time for point in curves[0]]).to_numpy()
    gap = np.abs([[point.value for point in curve] for curve in curves] - wanted).max(axis=1).mean()
    yield ["survival on `flchain`, epsilon 0.5", "mean of the largest gap", f"{gap:.4f}", runs]


def scoring(sites: Sites, runs: int) -> Iterator[list[object]]:
    found = list(scored_runs(sites, sites.federation(sites.training()), runs))
    gaps = np.array([own.scores["auroc"].numbers[0] - test["auroc"] for own, test in found])
    share = f"{np.mean(abs(gaps) <= 0.025):.1%}"
    yield [f"train on `{sites.name}`", "runs whose private AUROC is within 0.025", share, runs]


def naming(sites: Sites, runs: int) -> Iterator[list[object]]:
    declared = sites.training()
    for arm, columns in (
        ("ranges and categories", declared["columns"]),
        ("names only", list(declared["columns"])),
    ):
        found = scored_runs(sites, sites.federation(declared | {"columns": columns}), runs)
        auroc = np.mean([test["auroc"] for _, test in found])
        yield [f"train on `{sites.name}`", f"test AUROC with {arm}", f"{auroc:.4f}", runs]


def main() -> None:
    parser = data_options(__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", choices=["describe", "survival", "scores", "names"])
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        adult, gusto, flchain = (
            Sites.real(args.data, n, Path(folder, n)) for n in ("adult", "gusto", "flchain")
        )
        parts = {
            "describe": [describing(gusto, args.runs)],
            "survival": [following_up(flchain, args.runs)],
            "scores": [scoring(adult, args.runs)],
            "names": [naming(sites, max(1, args.runs // 10)) for sites in (adult, gusto)],
        }
        chosen = [part for key in parts if args.only in (None, key) for part in parts[key]]
        print_table(["study", "figure", "found", "runs"], (row for own in chosen for row in own))


if __name__ == "__main__":
    main()
