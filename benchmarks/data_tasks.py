"""CPU time of reading a million-row CSV, of feature extraction and of the report page.

Each is set against a plain way of doing the same, in the same run. Text and images need the
`encoders` extra, and `--data`: a folder with agnews.csv and cifar10-images.tar.gz.
"""

import argparse
import csv
import json
import logging
import os
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from steelyard.federation import Federation
from steelyard.learning.tasks.dataset import Dataset
from steelyard.learning.tasks.encoding import Encoder
from steelyard.report_page import render_page
from steelyard.starter import IMAGE_ENCODER, TEXT_ENCODER


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def show(case: str, ours: float, plain: float, other: str) -> None:
    print(f"{case:46}{ours:7.3f} s  {ours / plain:6.2f} x {other} ({plain:.3f} s)", flush=True)


def tables(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    columns = {f"n{n}": rng.normal(50, 20, rows).round(2) for n in range(9)}
    columns |= {name: rng.choice(["no", "yes"], rows) for name in ("smoker", "insured", "y")}
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), folder / "site.csv", options)
    pyarrow.csv.write_csv(pa.table(columns)[:1000], folder / "public.csv", options)
    clean = (folder / "site.csv").read_text()
    site = Dataset(
        Federation.model_validate(
            {
                "regions": {"main": [{"name": "site", "data": "site.csv"}]},
                "privacy": {"epsilon": 1},
                "task": {"test": "public.csv", "label": "y"},
            }
        ),
        folder,
    )

    def by_hand() -> None:
        with (folder / "site.csv").open(newline="") as file:
            reader = csv.reader(file)
            next(reader)
            np.array([[*map(float, r[:9]), *(cell == "yes" for cell in r[9:])] for r in reader])

    plain = seconds(by_hand)
    floor = seconds(lambda: pyarrow.csv.read_csv(folder / "site.csv"))
    print(f"Arrow alone parses the clean table in {floor:.3f} s")
    for case, text in {
        "clean": clean,
        "semicolons, decimal commas": clean.replace(",", ";").replace(".", ","),
        "a malformed row": clean + '1,"2\n',
    }.items():
        (folder / "site.csv").write_text(text)
        ours = seconds(lambda: site.silo("site"))
        show(f"{rows:,} rows: {case}", ours, plain, "a loop over csv.reader on the clean table")


def texts(data: Path, count: int) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    with (data / "agnews.csv").open(newline="") as file:
        news = [f"{title} {summary}" for _, title, summary in csv.reader(file)][-count:]
    tokenizer, model = (auto.from_pretrained(TEXT_ENCODER) for auto in (AutoTokenizer, AutoModel))

    @torch.inference_mode()
    def by_hand() -> None:
        for start in range(0, count, 32):
            model(**tokenizer(news[start : start + 32], padding=True, return_tensors="pt"))

    encoder = Encoder(name=TEXT_ENCODER)
    encoder.texts(["loads the model"])
    compare(f"{count:,} texts", lambda: encoder.texts(news), by_hand)


def images(data: Path, folder: Path, count: int) -> None:
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    with tarfile.open(data / "cifar10-images.tar.gz") as archive:
        archive.extractall(folder, [m for m in archive if m.isfile()][-count:], filter="data")
    paths = sorted(folder.rglob("*.jpg"))
    processor = AutoImageProcessor.from_pretrained(IMAGE_ENCODER)
    model = AutoModel.from_pretrained(IMAGE_ENCODER)

    @torch.inference_mode()
    def by_hand() -> None:
        for start in range(0, count, 32):
            batch = [Image.open(path).convert("RGB") for path in paths[start : start + 32]]
            model(**processor(batch, return_tensors="pt"))

    encoder = Encoder(name=IMAGE_ENCODER)
    width = encoder.image_width()
    compare(f"{count:,} images", lambda: encoder.images(paths, width), by_hand)


def compare(case: str, ours: Callable[[], object], by_hand: Callable[[], object]) -> None:
    plain = seconds(by_hand)
    for when in "first time", "cached":
        show(f"{case}, {when}", seconds(ours), plain, "transformers in batches of 32")


def report_page(report_file: Path, rounds: int) -> None:
    report = json.loads(report_file.read_text())
    given = report["rounds"]
    report["rounds"] = [given[n % len(given)] | {"round": n + 1} for n in range(rounds)]
    text = json.dumps(report)
    size = len(render_page(report)) // 1000
    ours, plain = seconds(lambda: render_page(report)), seconds(lambda: json.loads(text))
    show(f"report.html of {rounds:,} rounds ({size} kB)", ours, plain, "parsing its report.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--report", type=Path, help="any run's report.json, to be made longer")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STEELYARD_CACHE"] = scratch
        tables(Path(scratch), 1_000_000)
        if args.report:
            report_page(args.report, 2_000)
        if args.data:
            texts(args.data, 640)
            images(args.data, Path(scratch), 64)


if __name__ == "__main__":
    main()
