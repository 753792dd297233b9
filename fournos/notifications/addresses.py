"""Each team's Apprise addresses, from a folder with a file for each team. An address is a secret, and stays here."""

import logging
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Addresses:
    folder: Path

    def of(self, team: str) -> list[str]:
        """Read each time, because the kubelet updates a mounted Secret."""
        try:
            lines = (self.folder / team).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except FileNotFoundError:
            return []
        return [line for line in map(str.strip, lines) if line and not line.startswith("#")]

    def send(self, team: str, index: int, title: str, body: str, is_good_news: bool) -> str | None:
        """Blocks, and returns why it failed."""
        import apprise  # It takes a second and some memory, which a daemon that sends nothing is spared.

        # Their warnings quote addresses and answers.
        for library in ("apprise", "urllib3"):
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        sender, addresses = apprise.Apprise(), self.of(team)
        if index >= len(addresses):
            return "it has been removed"
        if not sender.add([addresses[index]]):
            return "Apprise does not understand it"
        kind = apprise.NotifyType.SUCCESS if is_good_news else apprise.NotifyType.WARNING
        is_sent = sender.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT)
        return None if is_sent else "it did not take the message"
