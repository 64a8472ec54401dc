"""Holds a report to the published JSON Schema."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator

SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "report.schema.json").read_text())


def assert_fits_the_schema(report):
    Draft202012Validator(SCHEMA).validate(report)
