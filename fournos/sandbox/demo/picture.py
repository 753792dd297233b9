"""A run of the demo as an SVG picture."""

import io
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.terminal_theme import TerminalTheme

_COLUMNS = 116
# Rich's own template loads a font from the web, which a README may not do and an offline reader cannot.
_TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" role="img">
<title>A run of fournos demo</title>
<style>
.{unique_id}-matrix, .{unique_id}-title {{
  font-family: ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace;
  font-size: {char_height}px;
}}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""
_COLOURS = [
    (72, 79, 88),
    (255, 123, 114),
    (86, 211, 100),
    (227, 179, 65),
    (121, 192, 255),
    (210, 168, 255),
    (86, 212, 221),
    (230, 237, 243),
]


def draw(transcript: Iterable[RenderableType], title: str) -> str:
    console = Console(file=io.StringIO(), record=True, width=_COLUMNS, color_system="standard", no_color=False)
    for part in transcript:
        console.print(part)
    theme = TerminalTheme((13, 17, 23), _COLOURS[-1], _COLOURS)
    return console.export_svg(title=title, theme=theme, code_format=_TEMPLATE, unique_id="demo")
