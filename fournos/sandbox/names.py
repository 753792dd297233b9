"""The names that a sandbox uses, and those that its targets may have."""

from collections.abc import Sequence

from fournos.sandbox.errors import SandboxError
from hearth.objects import DNS_LABEL
from hearth.teams import Team, check_teams, default_team

HUB = "hub"
NAMESPACE = "fournos"
QUEUE = "fournos-queue"
TARGET_NAMESPACE = "fournos-jobs"


def check_targets(names: Sequence[str]) -> None:
    if isinstance(names, str):
        raise SandboxError(f"expected a list of cluster names, not the string {names!r}")
    for name in names:
        if not DNS_LABEL.fullmatch(name) or len(name) > 60:
            raise SandboxError(f"{name!r} cannot name a cluster: use up to 60 lower-case letters, digits and hyphens")
        if name == HUB:
            raise SandboxError(f"{HUB!r} is the hub's name; give the target another")
        if names.count(name) > 1:
            raise SandboxError(f"the cluster {name!r} is named twice")


def check_team_names(names: Sequence[str]) -> None:
    """Each team's namespace is called as the team is."""
    try:
        check_teams([default_team(NAMESPACE), *(Team(name, name) for name in names)], TARGET_NAMESPACE)
    except ValueError as error:
        raise SandboxError(str(error)) from None
