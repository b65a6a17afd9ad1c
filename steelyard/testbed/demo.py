"""The built-in federation, on the Wisconsin breast-cancer data that scikit-learn ships.

The data is by Wolberg, Mangasarian, Street and Street (1993), under CC BY 4.0.
"""

from pathlib import Path

import numpy as np

from steelyard.core.files import replacing, write_file

_PUBLIC_ROWS, _TEST_ROWS = 60, 125  # which leaves 4 rows for each of 96 silos

FEDERATION = """\
name: demo
regions:
  europe: 60
  americas: 20
  asia: 8
  africa: 4
  oceania: 4
privacy:
  epsilon: 1
task:
  data: breast-cancer.npz
  scaling: columns
  components: 8
"""


def write_demo(folder: Path) -> Path:
    """Write the data set and its federation file, unless they are there, and return the file."""
    file = folder / "demo.yaml"
    if not file.exists():
        _write_data(folder / "breast-cancer.npz")
        write_file(file, FEDERATION.encode())
    return file


def _write_data(path: Path) -> None:
    from sklearn.datasets import load_breast_cancer

    features, labels = load_breast_cancer(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    public, test, train = np.split(order, [_PUBLIC_ROWS, _PUBLIC_ROWS + _TEST_ROWS])
    with replacing(path) as file:
        np.savez(
            file,
            train_x=features[train],
            train_y=labels[train],
            test_x=features[test],
            test_y=labels[test],
            public_x=features[public],
        )
