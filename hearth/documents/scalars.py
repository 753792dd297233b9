"""What kubectl makes of an unquoted word in YAML. It follows neither YAML 1.1, as PyYAML does, nor 1.2."""

import math
import re
from typing import Any

import yaml

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in (
        (("y", "yes", "true", "on"), True),
        (("n", "no", "false", "off"), False),
        (("", "~", "null"), None),
        ((".inf", "+.inf"), math.inf),
        (("-.inf",), -math.inf),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_WORDS |= dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan)
_NUMBER_START = re.compile(r"[-+0-9]|\.[0-9]")
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)(e[-+]?[0-9]+)?", re.IGNORECASE)


def value_of(word: str) -> Scalar:
    if not _NUMBER_START.match(word) or word in _WORDS:
        return _WORDS.get(word, word)
    # After a leading point, an underscore counts only between digits. A binary number's sign may follow its prefix.
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])" if word[0] == "." else "_", "", word)
    digits = re.sub(r"^0b([-+])", r"\g<1>0b", digits)
    if (found := _INTEGER.fullmatch(digits)) and -(2**63) <= (whole := int(digits, 8 if found["octal"] else 0)) < 2**64:
        return whole
    return number(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else word


def number(digits: str) -> int | float:
    """kubectl sends 1e3 and 2.0 as whole numbers, so they can stand where one is needed."""
    value = float(digits)
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


class Dumper(yaml.SafeDumper):
    """Also quotes the text that kubectl would take for a number or a boolean, such as 1e-3, 08 and y."""

    def represent_str(self, data: str) -> Any:
        style = None if isinstance(value_of(data), str) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


Dumper.add_representer(str, Dumper.represent_str)
