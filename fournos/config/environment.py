"""Everything that the daemon reads from its environment."""

from dataclasses import dataclass
from typing import Self, TypeVar

from pydantic import ValidationError
from pydantic_settings import BaseSettings

from fournos.config.settings import FournosSettings
from fournos.config.tekton import TektonSettings
from hearth.settings import HearthSettings

S = TypeVar("S", bound=BaseSettings)

# The Lease in the clusters' namespace, which the daemon renews while it runs.
LEASE = "fournos"


class StartupError(Exception):
    """The daemon cannot run. The message is one line, with the fix."""


@dataclass(frozen=True)
class Settings:
    fournos: FournosSettings
    hearth: HearthSettings
    tekton: TektonSettings

    @classmethod
    def from_environment(cls) -> Self:
        return cls(_load(FournosSettings), _load(HearthSettings), _load(TektonSettings))


def _load(kind: type[S]) -> S:
    try:
        return kind()
    except ValidationError as error:
        prefix = kind.model_config.get("env_prefix", "")
        problems = [
            f"{prefix}{str(problem['loc'][0]).upper()}={problem['input']!r}: "
            + problem["msg"].removeprefix("Value error, ")
            for problem in error.errors()
            if problem["type"] != "default_factory_not_called"
        ]
        raise StartupError("; ".join(problems)) from None
