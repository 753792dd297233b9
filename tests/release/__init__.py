"""What release 0.1.0 stored and offered. Its daemon wrote these fixtures: never edit them to make a test pass.

The Secrets' values and the mounted scripts have been emptied.
"""

import json
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures/release-0.1.0"
SURFACE = json.loads((FIXTURES / "surface.json").read_text())
CAPTURE = json.loads((FIXTURES / "capture.json").read_text())


def stored(server, kind=None):
    """The objects of `hub`, `east` or `west`: owners first, and each kind from old to new."""
    objects = map(json.loads, (FIXTURES / f"{server}.jsonl").read_text(encoding="utf-8").splitlines())
    return [obj for obj in objects if kind in (None, obj["kind"])]
