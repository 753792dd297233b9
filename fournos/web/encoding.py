"""Views as JSON."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date

from pydantic.alias_generators import to_camel

from fournos.views.cells import Cell


def to_json(value: object) -> object:
    """A cell's tone goes by its name, which the style sheet gives a colour."""
    if isinstance(value, Cell):
        return {"text": value.text, "tone": value.tone.name.lower()}
    if isinstance(value, Mapping):
        return {key: to_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(each) for each in value]
    if is_dataclass(value):
        return {to_camel(name): to_json(each) for name, each in vars(value).items()}
    return value.isoformat() if isinstance(value, date) else value
