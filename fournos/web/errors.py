"""An error as the page words it."""

from fournos.views.cells import cell
from hearth.kube.errors import Unauthorized, Unreachable


def in_words(error: Exception) -> str:
    """A socket's own words, with their addresses and error numbers, help nobody who looks at the page."""
    if isinstance(error, Unauthorized):
        return "the hub refuses your credentials; log in, and start `fournos ui` again"
    return "the hub does not answer; check your network or VPN" if isinstance(error, Unreachable) else cell(error).text
