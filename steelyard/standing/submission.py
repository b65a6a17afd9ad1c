"""A study as an analyst signs it, and as each member checks and installs it for itself.

It names its code and public files by their hashes. They never travel with it.
"""

import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import TypeAdapter, ValidationError

from steelyard.config import Federation
from steelyard.config.analyses import AnyTask, EvaluationTask
from steelyard.config.loading import parse_study, render_study, with_parsed_study
from steelyard.config.study import StudyFile, StudyName
from steelyard.core.digest import digest
from steelyard.core.errors import InputError
from steelyard.core.files import read_file, replacing, write_file
from steelyard.core.keys import is_signed
from steelyard.data.readers.images import files_below
from steelyard.data.records import quoted
from steelyard.data.sources import hash_path, overlap, study_digest
from steelyard.data.user_code import gather_code
from steelyard.membership.bundle import STUDY, Bundle
from steelyard.wire.v1.desk_pb2 import Standing, Submission

MOST_BYTES = 256 << 10
MOST_OPEN = 20
"""Studies of one analyst that have not ended."""

_FILES, _LONGEST_PATH = "files", 200
_SOURCE = "the study"
_NAMES: TypeAdapter[str] = TypeAdapter(StudyName)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w.-]+)?")
_MODULE_NAME = re.compile(r"\w+(\.\w+)*")


@dataclass(frozen=True, eq=False)
class Asked:
    """A submission that one of the federation's analysts has signed."""

    member: Bundle
    submission: Submission
    study: StudyFile
    federation: Federation
    """With the study in force."""
    analyst: str

    @classmethod
    def verified(cls, member: Bundle, submission: Submission) -> Self:
        """Nothing is written, and no file that it names is read."""
        federation = member.federation
        _refuse_large(submission)
        statement = _statement(federation, submission)
        signers = [
            a
            for a in federation.analysts
            if is_signed(a.key or "", statement, submission.signature)
        ]
        if not signers:
            raise InputError(f"{_SOURCE} is not signed by an analyst in the federation file.")
        study = parse_study(submission.study, _SOURCE)
        if study.analyst != signers[0].key:
            raise InputError(f"{_SOURCE} names another analyst than the one who signed it.")
        _confine(study, submission.files, member.folder)
        own = Bundle(member.folder, study.name)
        asked = with_parsed_study(federation, own.folder, study, own.study_folder, _SOURCE)
        # The deadline caps a silo's first rung, which hides how long its work takes.
        if asked.training.deadline < federation.training.deadline:
            raise InputError("training.deadline: a study may not shorten the federation's.")
        return cls(member, submission, study, asked, signers[0].name)

    @property
    def bundle(self) -> Bundle:
        """The member's, with the study in force once it is installed."""
        return Bundle(self.member.folder, self.study.name)

    @property
    def needs_operators(self) -> bool:
        task = self.study.task
        return bool(self.submission.files or task.functions or "encoder" in task.public_files)

    def standing(self) -> Standing:
        return Standing(
            name=self.study.name,
            analyst=self.analyst,
            epsilon=self.study.epsilon,
            needs_operators=self.needs_operators,
            submission=self.submission,
        )

    def install(self, source: Path | None = None) -> None:
        """Put it in the bundle, with its files from `source`, and compute its digest there."""
        folder, text = self.bundle.study_folder, self.submission.study
        if (folder / STUDY).exists() and read_file(folder / STUDY) != text:
            raise InputError(f"{folder}: this holds another study of that name.")
        for name, wanted in self.submission.files.items():
            target = folder / _FILES / name
            if not (target.is_file() and hash_path(target) == wanted):
                _copy(self._original(source, name, wanted), target)
        if study_digest(self.federation, self.bundle.folder) != self.submission.digest:
            raise InputError(
                f"{quoted(self.study.name)} has another digest here than was signed. Compare "
                "`training` and `privacy` in the federation files, and the model that it scores."
            )
        if not (folder / STUDY).exists():
            write_file(folder / STUDY, text)

    def _original(self, source: Path | None, name: str, wanted: str) -> Path:
        if source is None:
            raise InputError(
                f"{quoted(self.study.name)} names the file {quoted(name)}. Get its files from "
                f"{self.analyst}, read them, and name their folder with --files."
            )
        # Whether private rows have a given hash is a question about them.
        data = [own.data for own in self.federation.silos.values() if own.data]
        if any(overlap(source / name, self.bundle.folder / own) for own in data):
            raise InputError(f"{source / name}: this is private data, and no file of a study.")
        if hash_path(source / name) != wanted:
            raise InputError(f"{source / name}: this is not the file that {self.analyst} signed.")
        return source / name


def sign(analyst: Bundle, federation: Federation, folder: Path) -> Submission:
    """`federation` has the study in force, and its paths start from `folder`."""
    references, files = _gather(federation, folder)
    changes = {"data": None} | references
    federation = federation.changed(study={"analyst": analyst.identity.public}, task=changes)
    text = render_study(federation).encode()
    study = parse_study(text, _SOURCE)
    # The digest is that of the study as members will hold it.
    with tempfile.TemporaryDirectory() as root:
        held, hashes = Bundle(Path(root), study.name), {}
        for name, content in files.items():
            target = held.study_folder / _FILES / name
            write_file(target, content) if isinstance(content, bytes) else _copy(content, target)
            hashes[name] = hash_path(target)
        if isinstance(task := study.task, EvaluationTask) and not task.names_a_file:
            _copy(analyst.folder / task.model_file, held.folder / task.model_file)
        base, place = analyst.federation, (held.folder, study, held.study_folder, _SOURCE)
        found = study_digest(with_parsed_study(base, *place), held.folder)
    submission = Submission(study=text, files=hashes, digest=found)
    submission.signature = analyst.identity.key.sign(_statement(base, submission))
    _refuse_large(submission)
    return submission


def _gather(federation: Federation, folder: Path) -> tuple[dict[str, str], dict[str, bytes | Path]]:
    """The keys of `task` that change, and the files by their names in a member's bundle."""
    task = federation.task
    references, code = gather_code(task.functions if task else {}, folder)
    files: dict[str, bytes | Path] = {path.as_posix(): content for path, content in code.items()}
    for key, name in _named_files(federation.task, folder).items():
        path = Path((folder / name).resolve().name)
        references[key] = path.name
        below = files_below(folder / name, frozenset()) if (folder / name).is_dir() else None
        for file in [folder / name] if below is None else below:
            own = (path / file.relative_to(folder / name)).as_posix()
            if files.setdefault(own, file) != file:
                raise InputError(f"task.{key}: two files are called {own}. Rename one.")
    return {key: f"{_FILES}/{name}" for key, name in references.items()}, files


def _named_files(task: AnyTask | None, folder: Path) -> dict[str, str]:
    """All that must be installed but code. An earlier study's model is there already."""
    if task is None or (isinstance(task, EvaluationTask) and not task.names_a_file):
        return {}
    named = task.public_files.items()
    return {key: name for key, name in named if key != "encoder" or (folder / name).is_dir()}


def _confine(study: StudyFile, files: Mapping[str, str], bundle: Path) -> None:
    """A study may name only its own files. Any other path could lead to a silo's rows or keys."""
    task, own = study.task, set()
    for name in files:
        path = PurePosixPath(_FILES, name)
        if str(path) != f"{_FILES}/{name}" or ".." in path.parts or not name.isprintable():
            raise InputError(f"{_SOURCE} names the file {quoted(name)}, outside its own folder.")
        if len(name.encode()) > _LONGEST_PATH:
            raise InputError(f"{quoted(name)}: a file's path may have {_LONGEST_PATH} bytes.")
        own |= {str(path), *map(str, path.parents[:-2])}
    if task.data or task.prepared:
        raise InputError("task.data: each silo's own seal holds the rows of a submitted study.")
    places = {key: name.rpartition(":")[0] for key, name in task.functions.items()}
    for key, name in (task.public_files | places).items():
        if isinstance(task, EvaluationTask) and key == "of" and not task.names_a_file:
            is_fit = check_name(task.of) == task.of
        elif key in places and not name.endswith(".py"):
            is_fit = bool(_MODULE_NAME.fullmatch(name))
        else:
            on_hub = key == "encoder" and len(name) <= _LONGEST_PATH and _HUB_NAME.fullmatch(name)
            is_fit = name in own or bool(on_hub and not (bundle / name).exists())
        if not is_fit:
            raise InputError(f"task.{key}: {quoted(name)} is none of the study's own files.")


def check_name(name: str) -> str:
    """It names a folder."""
    try:
        return str(_NAMES.validate_python(name))
    except ValidationError as error:
        raise InputError(f"{quoted(name)} cannot be the name of a study.") from error


def _refuse_large(submission: Submission) -> None:
    if submission.ByteSize() > MOST_BYTES:
        raise InputError(f"{_SOURCE} and its list of files may have {MOST_BYTES >> 10} KiB.")


def _statement(federation: Federation, submission: Submission) -> bytes:
    """It has the federation's name, and not its fingerprint, which changes when a silo joins."""
    files = chain.from_iterable(sorted(submission.files.items()))
    return digest("submission", federation.name, submission.study, submission.digest, *files)


def _copy(source: Path, target: Path) -> None:
    try:
        with source.open("rb") as original, replacing(target) as copy:
            shutil.copyfileobj(original, copy)
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error.strerror}.") from error
