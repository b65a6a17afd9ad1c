import json
import re

import jsonschema
import pytest
import yaml

from steelyard.config import parse_federation
from steelyard.config.json_schema import SCHEMA, render_schema
from tests.helpers import ROOT, code_blocks

SHOWN = [
    *(block for page in ROOT.glob("docs/*.md") for block in code_blocks(page, "yaml")),
    *(path.read_text() for path in ROOT.glob("examples/*/federation.yaml")),
]


class AsAnEditorReads(yaml.SafeLoader):
    """YAML 1.2, in which `1e-5` is a number, and a date is text."""


AsAnEditorReads.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e-?\d+$"), None)
AsAnEditorReads.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_yaml_str)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(render_schema())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_published_schema_is_current():
    assert (ROOT / "docs" / SCHEMA).read_text() == render_schema(), "run `make schema`"


def test_it_accepts_every_file_that_the_docs_and_examples_show(validator):
    files = [text for text in SHOWN if re.search("^regions:", text, re.M)]
    assert len(files) >= 7
    for text in [*files, "regions: {NO: [2024, oslo]}\nprivacy: {epsilon: 1e-2}"]:
        parse_federation(text)
        validator.validate(yaml.load(text, AsAnEditorReads))


@pytest.mark.parametrize(
    "lines",
    [
        "privacy: {epsilom: 1}",
        "privacy: {epsilon: 1, unit: row}",
        "privacy: {epsilon: 1}\ntask: {columns: {age: numeric}}",
    ],
)
def test_it_flags_a_typo(validator, lines):
    assert not validator.is_valid(yaml.safe_load(f"regions: {{a: 3}}\n{lines}"))
