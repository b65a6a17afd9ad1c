"""Data sets held as images, in one folder for each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

from steelyard.core.errors import InputError
from steelyard.data.encoders import MAX_PIXELS
from steelyard.data.encoders.encoder import Encoder
from steelyard.data.records import Array, Parts, Reader, Records

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")


@dataclass(frozen=True, eq=False)
class Images(Records):
    """`inputs` holds paths below `source`. An image outside any class's folder has no label."""

    unusable: ClassVar[str] = f"is not a readable image of at most {MAX_PIXELS:,} pixels"

    def place(self, row: int) -> str:
        return repr(str(self.inputs[row]))

    def locations(self) -> tuple[str, Array]:
        return "file", self.inputs


class ImageReader(Reader):
    kind: Literal["images"] = "images"
    encoder: Encoder
    width: int = 0

    def read(self, path: Path) -> Images:
        try:
            alone = has_image_suffix(path) and path.is_file()
            files = [path] if alone else sorted(filter(has_image_suffix, files_below(path)))
        except OSError as error:
            raise InputError(f"{path}: cannot be read as a folder: {error.strerror}.") from error
        folder = path if path.is_dir() else path.parent
        found = [file.relative_to(folder) for file in files]
        labels = [file.parts[0] if len(file.parts) > 1 else "" for file in found]
        return Images(folder, np.array(list(map(str, found)), object), np.array(labels, object))

    def read_public(self, path: Path) -> Parts:
        parts = {part.name.lower(): part for part in path.glob("*/")}
        if "train" not in parts:
            return Parts(self.read(path))
        public, test = parts.get("public"), parts.get("test") or parts.get("val")
        return Parts(
            self.read(parts["train"]),
            self.read(public) if public else None,
            self.read(test) if test else None,
        )

    def fit(self, public: Records | None) -> Self:
        return self.model_copy(update={"width": self.encoder.image_width()})

    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def features(self, records: Records, to_learn: bool = False) -> Array:
        return self.encoder.images([records.source / name for name in records.inputs], self.width)


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, unless they lead back up. Hidden files and thumbnails are stray."""
    above |= {folder.resolve()}
    for path in folder.iterdir():
        if path.name.startswith((".", "__MACOSX", "__pycache__", "@eaDir")):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in above:
            yield from files_below(path, above)
