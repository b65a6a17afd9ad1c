"""Reading and writing federation files and study files."""

import logging
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from steelyard.config.analyses import EvaluationTask
from steelyard.config.federation import Federation
from steelyard.config.fields import Section, plain_text
from steelyard.config.idle import idle_settings
from steelyard.config.study import StudyFile, StudyPrivacy
from steelyard.core.errors import InputError

MAX_BYTES = 32 * 2**20
MAX_VALUES = 5_000_000
MAX_DEPTH = 20
_SHOWN_PROBLEMS = 10

File = TypeVar("File", bound=Section)

log = logging.getLogger(__name__)


def load_federation(path: Path, study: Path | None = None) -> Federation:
    """With `study` in force, if given. All paths in the result start from `path.parent`."""
    federation = parse_federation(_read(path), str(path))
    if study:
        federation = with_study_file(federation, path.parent, study)
    return warn_of_idle_settings(federation, str(study or path))


def with_study_file(federation: Federation, folder: Path, path: Path) -> Federation:
    """`folder` is where the federation's paths start."""
    return with_study_content(federation, folder, load_content(path), path.parent, path)


def parse_study(text: bytes, source: str) -> StudyFile:
    return validate_section(StudyFile, _parse(text, source), source)


def load_section(kind: type[File], path: Path) -> File:
    """Any other file of settings."""
    return validate_section(kind, load_content(path), str(path))


def load_content(path: Path) -> Any:
    return _parse(_read(path), str(path))


def with_study_content(
    federation: Federation, folder: Path, content: Any, study_folder: Path, source: Path | str
) -> Federation:
    if not isinstance(content, dict):
        raise InputError(f"{source}: expected `name:`, `epsilon:` and `task:` at the top.")
    privacy = content.get("privacy")
    of_federation = type(federation.privacy).model_fields.keys() - StudyPrivacy.model_fields.keys()
    if isinstance(privacy, dict) and (fixed := of_federation & privacy.keys()):
        raise InputError(
            f"{source}: privacy.{min(fixed)}: only the federation file may set this. A study may "
            f"set {', '.join(StudyPrivacy.model_fields)}; its own `epsilon` goes at the top."
        )
    study = validate_section(StudyFile, content, str(source))
    return with_parsed_study(federation, folder, study, study_folder, source)


def with_parsed_study(
    federation: Federation, folder: Path, study: StudyFile, study_folder: Path, source: Path | str
) -> Federation:
    task = study.task.model_copy(update=_moved_paths(study, study_folder, folder))
    try:
        return federation.with_study(study.model_copy(update={"task": task}))
    except ValidationError as error:
        raise _refusal(error, str(source)) from error


def _moved_paths(study: StudyFile, old: Path, new: Path) -> dict[str, str]:
    """The task's paths, which start from `old`, as seen from `new`."""
    task, moved = study.task, {}
    for key, name in {"data": task.data, "prepared": task.prepared, **task.public_files}.items():
        is_name = isinstance(task, EvaluationTask) and key == "of" and not task.names_a_file
        if name and not is_name and (key != "encoder" or (old / name).is_dir()):
            moved[key] = os.path.relpath((old / name).resolve(), new.resolve())
    for key, reference in task.functions.items():
        where, _, function = reference.rpartition(":")
        file = old / (where if where.endswith(".py") else f"{where}.py")
        if where.endswith(".py") or file.is_file():
            moved[key] = f"{os.path.relpath(file.resolve(), new.resolve())}:{function}"
    return moved


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(text) > MAX_BYTES:
        raise InputError(f"{path}: this file may hold at most {MAX_BYTES >> 20} MiB.")
    return text


def warn_of_idle_settings(federation: Federation, source: str) -> Federation:
    for sentence in idle_settings(federation):
        log.warning("%s: %s", source, sentence)
    return federation


def parse_federation(text: str | bytes, source: str = "federation file") -> Federation:
    return validate_federation(_parse(text, source), source)


def _parse(text: str | bytes, source: str) -> Any:
    try:
        return _read_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        if isinstance(error, yaml.scanner.ScannerError):
            cause += ". Indent with spaces, not tabs, and put a plain space after each colon"
        raise InputError(f"{source}{line}: {cause}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source}: this is not readable text. Save it as UTF-8.") from error


def validate_federation(content: Any, source: str) -> Federation:
    if not isinstance(content, dict):
        raise InputError(f"{source}: expected `regions:` and `privacy:` at the top of the file.")
    if "study" in content:
        raise InputError(f"{source}: unknown key `study`. A study has a file of its own: --study.")
    return validate_section(Federation, content, source)


def validate_section(kind: type[File], content: Any, source: str) -> File:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise _refusal(error, source) from error


def _refusal(error: ValidationError, source: str) -> InputError:
    problems = [f"{source}: {_describe(found)}" for found in _root_causes(error.errors())]
    return InputError("\n".join(problems[:_SHOWN_PROBLEMS]))


def render_federation(federation: Federation) -> str:
    return _render(federation.model_dump(mode="json", exclude_unset=True, exclude_none=True))


def render_section(section: Section) -> bytes:
    return _render(section.model_dump(mode="json", exclude_defaults=True)).encode()


def render_study(federation: Federation) -> str:
    """The study in force, with all that it took from the federation file."""
    content = federation.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    privacy = {k: v for k, v in content["privacy"].items() if k in StudyPrivacy.model_fields}
    own = {key: content[key] for key in ("task", "training") if key in content}
    return _render(content["study"] | own | {"privacy": privacy})


def _render(content: dict[str, Any]) -> str:
    return yaml.dump(content, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)


def _read_yaml(text: str | bytes) -> Any:
    """Keep every scalar as text for the schema to convert: YAML's guesses misread `1e-5` and `NO`.

    Working on events also catches repeated keys, and bounds depth and the growth of aliases.
    """
    open_nodes: list[tuple[Any, list[Any], int]] = [(None, [], 0)]
    anchors: dict[str, tuple[Any, int]] = {}
    count = 0
    for event in yaml.parse(text, Loader=yaml.CBaseLoader):
        first = count
        count += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in ("", "~", "null") else event.value
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event, [], first))
            if len(open_nodes) > MAX_DEPTH:
                raise _problem(f"nested more than {MAX_DEPTH} deep", event)
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            event, items, first = open_nodes.pop()
            value = _mapping(items, event) if isinstance(event, yaml.MappingStartEvent) else items
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _problem(f"there is no anchor `&{event.anchor}` above", event)
            value, size = anchors[event.anchor]
            count += size
        else:
            continue
        if count > MAX_VALUES:
            raise _problem(f"more than {MAX_VALUES:,} values", event)
        if event.anchor:
            anchors[event.anchor] = value, count - first
        open_nodes[-1][1].append(value)
    documents = [document for document in open_nodes[0][1] if document is not None]
    if len(documents) > 1:
        raise yaml.MarkedYAMLError(problem="holds several documents. Remove the inner `---`")
    return documents[0] if documents else None


def _mapping(items: list[Any], start: yaml.Event) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise _problem("a key in this block is not text. Put it in quotes", start)
        key = plain_text(key)
        if key in mapping:
            raise _problem(f"the key `{key}` is repeated in this block. Keep one", start)
        mapping[key] = value
    return mapping


def _problem(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _root_causes(problems: list[ErrorDetails]) -> list[ErrorDetails]:
    # A list whose only item is wrong is also reported as too short, which would mislead.
    return [found for found in problems if found["type"] != "too_short"] or problems


def _describe(problem: ErrorDetails) -> str:
    steps = [step for step in problem["loc"] if not re.fullmatch(r"\[[a-z]+\]", str(step))]
    key = ".".join(f"item {step + 1}" if isinstance(step, int) else step for step in steps)
    given = problem["input"]
    if problem["type"] == "missing":
        cause = "this key is required. Add it"
    elif problem["type"] == "value_error":
        cause = problem["msg"].removeprefix("Value error, ")
    elif given is None:
        cause = "no value is given. Give one, or remove the key"
    elif problem["type"] in ("model_type", "dict_type"):
        cause = "expected indented `key: value` lines"
    elif problem["type"] == "tuple_type":
        cause = "expected a list, such as [a, b]"
    else:
        cause = problem["msg"].replace("Input should", "must")
        if isinstance(given, str):
            cause += f", but is `{given[:60]}`"
    return ": ".join(filter(None, [key, cause])) + ("" if cause[-1] in ".?" else ".")
