"""What a study asks of a silo, in plain words. All of it follows from the study alone."""

from pathlib import Path

from steelyard.config import Federation
from steelyard.config.analyses import EvaluationTask, GlmTask
from steelyard.config.task import Column, Period, TrainingTask
from steelyard.core.errors import InputError
from steelyard.data.features.preprocessing import AnyReader
from steelyard.data.records import quoted
from steelyard.data.tables.reader import TableReader
from steelyard.standing.budget import Budget
from steelyard.standing.submission import Asked
from steelyard.studies.train.recipe import read_recipe

_AIMS = {
    "train": "to train a model",
    "describe": "to describe the cohort",
    "survival": "for survival curves",
    "glm": "for a regression",
    "evaluate": "to score a finished model",
    "histogram": "for counts",
}
_MOST_FILES = 20


def columns_read(federation: Federation, folder: Path) -> list[str] | None:
    """None where the study's own files or code decide that."""
    task = federation.task
    if task is None or (isinstance(task, TrainingTask) and not task.columns):
        return None
    if isinstance(task, EvaluationTask):
        reader = _reader_of(task, folder)
        return (
            sorted({*reader.format.wanted, *task.where})
            if isinstance(reader, TableReader)
            else None
        )
    outcomes = (getattr(task, key, None) for key in ("label", "time", "since", "event"))
    return list(dict.fromkeys([*(task.columns or ()), *filter(None, outcomes), *task.where]))


def subject_of(asked: Asked) -> list[tuple[str, str]]:
    """Headings, each with its text."""
    task, columns = asked.study.task, columns_read(asked.federation, asked.bundle.folder)
    aim = _AIMS[task.kind]
    if isinstance(task, TrainingTask | GlmTask) and (
        outcome := task.label or getattr(task, "event", None)
    ):
        aim += f" of {_whole(outcome)}"
    elif isinstance(task, EvaluationTask):
        aim += f", {_whole(task.of)}"
    cohort = " and ".join(_condition(*named) for named in task.where.items())
    found = [
        ("Asked", f"by {asked.analyst}, {aim}"),
        ("Columns", ", ".join(map(_whole, columns)) if columns else "any that its files name"),
        ("Cohort", f"rows where {cohort}" if cohort else "all rows"),
    ]
    if code := [*task.functions.values(), *filter(None, [_encoder(asked)])]:
        found.append(("Runs", ", ".join(map(_whole, code))))
    files = sorted(asked.submission.files.items())
    found += [
        ("File", f"{_whole(name)}, BLAKE3 {_whole(own[:16])}") for name, own in files[:_MOST_FILES]
    ]
    return found + [("", f"and {len(files) - _MOST_FILES:,} more")] * (len(files) > _MOST_FILES)


def describe_terms(asked: Asked, budget: Budget | None) -> str:
    """`budget` leaves this study out. The cloud has none."""
    epsilon, found = asked.study.epsilon, [("Study", asked.study.name), *subject_of(asked)]
    if budget:
        share = budget.cost_of(epsilon) / budget.whole
        then = f"and {budget.promising(epsilon)} after it" if budget.fits(epsilon) else "too little"
        found += [
            ("Costs", f"at most epsilon {epsilon:g}, which is {share:.1%} of this silo's budget"),
            ("Left", f"{budget} now, {then}"),
        ]
    return under_headings(found)


def under_headings(lines: list[tuple[str, str]]) -> str:
    return "\n".join(f"{heading + ':' * bool(heading):10}{text}" for heading, text in lines)


def _condition(name: str, column: Column | Period) -> str:
    if isinstance(column, Period):
        return "{} is from {} to {}".format(_whole(name), *column.range)
    if column.range:
        return "{} is from {:g} to {:g}".format(_whole(name), *column.range)
    return f"{_whole(name)} is {' or '.join(map(_whole, column.categories or ()))}"


def _whole(name: str) -> str:
    """Cut short, a long name could hide which column it means."""
    return quoted(name, None)


def _reader_of(task: EvaluationTask, folder: Path) -> AnyReader | None:
    try:
        return read_recipe(folder / task.model_file).preprocessing.reader
    except InputError:
        return None


def _encoder(asked: Asked) -> str | None:
    if not isinstance(task := asked.federation.task, EvaluationTask):
        return asked.study.task.public_files.get("encoder")
    encoder = getattr(_reader_of(task, asked.bundle.folder), "encoder", None)
    return str(encoder.name) if encoder else None
