"""What the experiments share: options, data, tables and plots."""

import argparse
import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from steelyard.config import Federation
from steelyard.config.loading import validate_federation


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("docs/img"), help="where plots go")
    return parser


def data_options(description: str | None) -> argparse.ArgumentParser:
    parser = options(description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    return parser


def federation(**sections: Any) -> Federation:
    return validate_federation(sections, "experiment")


def write_mnist(data: Path, path: Path) -> None:
    """Turn the four IDX files in `data`/mnist into one npz file."""

    def read(name: str, header: int) -> Any:
        content = gzip.decompress((data / "mnist" / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    arrays = {}
    for split, prefix in ("train", "train"), ("test", "t10k"):
        arrays[f"{split}_x"] = read(f"{prefix}-images-idx3", 16).reshape(-1, 784)
        arrays[f"{split}_y"] = read(f"{prefix}-labels-idx1", 8)
    np.savez(path, **arrays)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row as soon as it is known."""
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def save(figure: Figure, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=90)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "none" if value is None else str(value)
