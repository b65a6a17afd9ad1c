"""What a study asks of a silo, in plain words. All of it follows from the study alone."""

from pathlib import Path

from steelyard.config import Federation
from steelyard.config.analyses import EvaluationTask, GlmTask
from steelyard.config.task import Column, TrainingTask
from steelyard.core.errors import InputError
from steelyard.data.records import quoted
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
        try:
            reader = read_recipe(folder / task.model_file).preprocessing.reader
        except InputError:
            return None
        return sorted({*reader.format.wanted, *task.where}) if reader.kind == "table" else None
    outcomes = (getattr(task, key, None) for key in ("label", "time", "event"))
    return list(dict.fromkeys([*(task.columns or ()), *filter(None, outcomes), *task.where]))


def subject_of(asked: Asked) -> list[tuple[str, str]]:
    """Headings, each with its text."""
    task, columns = asked.study.task, columns_read(asked.federation, asked.bundle.folder)
    aim = _AIMS[task.kind]
    if isinstance(task, TrainingTask | GlmTask) and (
        outcome := task.label or getattr(task, "event", None)
    ):
        aim += f" of {quoted(outcome)}"
    elif isinstance(task, EvaluationTask):
        aim += f", {quoted(task.of)}"
    cohort = " and ".join(_condition(*named) for named in task.where.items())
    found = [
        ("Asked", f"by {asked.analyst}, {aim}"),
        ("Columns", ", ".join(map(quoted, columns)) if columns else "any that its files name"),
        ("Cohort", f"rows where {cohort}" if cohort else "all rows"),
    ]
    if code := [*task.functions.values(), *filter(None, [task.public_files.get("encoder")])]:
        found.append(("Runs", ", ".join(map(quoted, code))))
    files = sorted(asked.submission.files.items())
    found += [
        ("File", f"{quoted(name)}, BLAKE3 {quoted(own[:16])}") for name, own in files[:_MOST_FILES]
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


def _condition(name: str, column: Column) -> str:
    if column.range:
        return "{} is from {:g} to {:g}".format(quoted(name), *column.range)
    return f"{quoted(name)} is {' or '.join(map(quoted, column.categories or ()))}"
