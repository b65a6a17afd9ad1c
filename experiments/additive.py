"""`model: additive` on the real tables, with no public rows, beside DP-EBM on the pooled rows.

DP-EBM needs `pip install interpret-core==0.7.8`. Without that its column stays empty.
"""

import importlib.util
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from experiments.common import data_options, print_table
from experiments.real_tables import LABELS, Sites, scored_runs

CASES = ("adult", 1), ("adult", 0.1), ("gusto", 1), ("heart", 1), ("diabetes", 1)


def ours(sites: Sites, epsilon: float, seeds: int, model: str, adjacency: str) -> str:
    task = sites.training(model=model, holdout=0)
    content = sites.federation(task, epsilon=epsilon, adjacency=adjacency)
    found = [test for _, test in scored_runs(sites, content, seeds)]
    return _cell([[own["auroc"], own["log_loss"]] for own in found])


def dp_ebm(sites: Sites, epsilon: float, seeds: int) -> str:
    """It hides one row, so it has no figure for people. It takes no missing cell."""
    if sites.has_people or not importlib.util.find_spec("interpret"):
        return ""
    from interpret.privacy import DPExplainableBoostingClassifier

    label, frame = LABELS[sites.name], sites.frame
    columns, is_test = sites.columns(label), frame.site == "test"
    ranges = {name: tuple(own["range"]) for name, own in columns.items() if "range" in own}
    inputs = frame[list(columns)].fillna({name: np.mean(own) for name, own in ranges.items()})
    inputs = inputs.astype({name: str for name in columns if name not in ranges})
    types, found = ["continuous" if name in ranges else "nominal" for name in columns], []
    for _ in range(seeds):
        model = DPExplainableBoostingClassifier(
            feature_types=types, privacy_bounds=ranges, epsilon=epsilon, delta=1e-5, n_jobs=1
        )
        with warnings.catch_warnings(action="ignore"):
            model.fit(inputs[~is_test], frame[label][~is_test])
        risks, labels = model.predict_proba(inputs[is_test])[:, 1], frame[label][is_test]
        found.append([roc_auc_score(labels, risks), log_loss(labels, risks)])
    return _cell(found)


def _cell(found: list[list[float]]) -> str:
    return "{:.4f} ({:.3f})".format(*np.mean(found, axis=0))


ARMS = {
    "additive": lambda *case: ours(*case, "additive", "add_remove"),
    "additive-replace": lambda *case: ours(*case, "additive", "replace"),
    "linear": lambda *case: ours(*case, "linear", "add_remove"),
    "dp-ebm": dp_ebm,
}


def rows(data: Path, arms: list[str], seeds: int) -> Iterator[list[object]]:
    for table, epsilon in CASES:
        with tempfile.TemporaryDirectory() as folder:
            sites = Sites.real(data, table, Path(folder))
            yield [f"`{table}`", epsilon, *(ARMS[arm](sites, epsilon, seeds) for arm in arms)]


def main() -> None:
    parser = data_options(__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print_table(["table", "epsilon", *args.arms], rows(args.data, args.arms, args.seeds))


if __name__ == "__main__":
    main()
