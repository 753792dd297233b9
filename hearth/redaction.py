"""The one place that makes objects and foreign text safe for a log, an Event, a status or an error.

Every pattern here takes time in proportion to its input, because the input is anybody's and the event loop waits.
"""

import re
from typing import Any

REDACTED = "[redacted]"
# Tokens that we mint start with this, so that they are recognised wherever a job prints them.
TOKEN_PREFIX = "fournos-token-"
_MAX_DEPTH = 50

# Terminal commands, and the single characters that start one.
_ESCAPE_CODES = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\x1b[ -/]*+[0-~]|[\x05\x07\x0e\x0f\x1b\x80-\x9f]"
)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# Those, but for the carriage return of a progress bar, and the characters that reorder or break a line.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
# Keras redraws its progress bar with a row of backspaces, and then a carriage return that does the same.
_IDLE_BACKSPACES = re.compile(r"(?<!\x08)\x08++(?=\r)")
_OWN_TOKEN = re.compile(rf"{TOKEN_PREFIX}[\w-]+")

_FRACTION = r"[-+$]?\d{1,9}(?:\.\d{1,20}(?:e[-+]?\d{1,3})?|e[-+]\d{1,3})"
_MEASURE = rf"""(?:(?:{_FRACTION}|-?\d{{1,6}})(?:[mnuµ]?s|%)?|none|null|true|false|nan|inf)\.?(?![^\s"',;|)\]}}])"""
# To a language model a token is a word: ms_per_token=12.3, pad_token=None, eos_token='</s>', cls_token=[CLS].
_NO_CREDENTIAL = rf"""["']?(?:\[?{_MEASURE}|<|\[[a-z]{{3,5}}\]|tensor\(|\{{["'])"""
_PASSWORD = r"password|passwd|secret(?:[_-]?access)?[_-]?key|client[_-]?secret|api[_-]?key|key-data"
_SENSITIVE = rf"""{_PASSWORD}|token(?!["']?[=:] ?{_NO_CREDENTIAL})"""
_SENSITIVE_KEY = re.compile(rf"(?:{_SENSITIVE}|authorization|last-applied-configuration)$", re.IGNORECASE)
_SECRETS_IN_TEXT = (
    re.compile(r"()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)", re.DOTALL),
    re.compile(r"()(?<![\w-])eyJ[\w-]++\.[\w-]++\.[\w-]*"),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(r"""(authorization["']?: ?["']?Basic )[\w+/=]+""", re.IGNORECASE),
    # The tokens of Hugging Face, GitHub, GitLab, Slack and model APIs.
    re.compile(r"()\b(?:hf_[A-Za-z0-9]{34}|gh[pousr]_\w{36}|github_pat_|glpat-|xox[abp]-|sk-(?:proj|ant)-)[\w-]*"),
    # A signed URL, which a failed download prints whole.
    re.compile(r"""([?&](?:(?:X-Amz-|X-Goog-)?Signature|sig)=)[^\s&"']+""", re.IGNORECASE),
    re.compile(r"(://)[^/\s:@]++:[^/\s@]++(?=@)"),
    re.compile(rf"""((?:{_SENSITIVE})(?:["']?=|["']:) ?["']?)[^\s"',]+""", re.IGNORECASE),
    # As in YAML. Only a long word counts, or "bad token: expired" would lose its point.
    re.compile(rf"((?:{_SENSITIVE}): )[^\s]{{12,}}", re.IGNORECASE),
    # The API server quotes a refused object as JSON, environment variables included.
    re.compile(rf'("[Vv]alue": ?")(?!{_FRACTION}")(?:[^"\\]|\\.)++'),
)


def printable(text: str) -> str:
    """Characters that could hide or reorder what a person reads are written out, as Python writes them."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def clean_output(text: str) -> str:
    """A program's output for someone who may read it: unchanged, but for control codes and the tokens that we mint."""
    return printable(_OWN_TOKEN.sub(REDACTED, _IDLE_BACKSPACES.sub("", _ESCAPE_CODES.sub("", text))))


def without_own_tokens(output: bytes) -> bytes:
    """For a program's output that is stored as it came."""
    return re.sub(_OWN_TOKEN.pattern.encode(), REDACTED.encode(), output)


def redact_text(text: str) -> str:
    """`text` without terminal control codes and without anything shaped like a credential."""
    text = _OWN_TOKEN.sub(REDACTED, _CONTROL_CHARACTERS.sub("", _ESCAPE_CODES.sub("", text)))
    for pattern in _SECRETS_IN_TEXT:
        text = pattern.sub(rf"\g<1>{REDACTED}", text)
    return printable(text)


def redact(value: Any, depth: int = 0) -> Any:
    """A copy of a JSON-like value with its sensitive parts replaced."""
    if depth > _MAX_DEPTH:
        return REDACTED
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, list | tuple):
        return [redact(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {
            key: REDACTED if _is_sensitive(str(key), value) else redact(item, depth + 1) for key, item in value.items()
        }
    return value


def _is_sensitive(key: str, parent: dict[Any, Any]) -> bool:
    is_payload = key in ("data", "stringData")
    is_variable = key == "value" and "name" in parent
    return is_payload or is_variable or _SENSITIVE_KEY.search(key) is not None
