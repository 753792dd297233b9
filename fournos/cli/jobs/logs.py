"""`fournos logs`."""

import sys

from fournos.cli.terminal import say
from fournos.sdk.connection import Hub
from fournos.sdk.logs import Choice, Line, copy
from fournos.views.cells import cell
from hearth.redaction import clean_output


async def logs(hub: Hub, name: str, choice: Choice, timestamps: bool) -> None:
    # A file gets even the bytes that are not UTF-8. A terminal might take them for commands.
    errors = "replace" if sys.stdout.isatty() else "surrogateescape"
    last_source, is_mid_line = "", False

    async def show(line: Line) -> None:
        nonlocal last_source, is_mid_line
        if line.notice:
            say(cell(line.text), stderr=True)
            return
        text = line.time_prefix * timestamps + clean_output(line.raw.decode(errors=errors))
        if choice.all_pods:
            text = f"[{line.source}] {text}"
        elif "/" in line.source and line.source != last_source:  # A pipeline's next step.
            text = f"==> {line.source} <==\n{text}"
        sys.stdout.buffer.write(b"\n" * is_mid_line + text.encode(errors=errors))
        sys.stdout.buffer.flush()
        last_source, is_mid_line = line.source, not text.endswith("\n")

    await copy(hub, name, choice, show)
