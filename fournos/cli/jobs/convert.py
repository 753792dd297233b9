"""`fournos convert`."""

import json
from collections.abc import Sequence

from fournos.cli.flags import Format
from fournos.cli.jobs import manifests
from fournos.cli.terminal import complain, dump, warn
from fournos.convert import ConversionError, to_jobs
from fournos.convert.sweeps import Sweep
from fournos.sdk.failure import CommandError, Exit


def convert(files: Sequence[str], gpu_type: str | None, sweep: Sweep) -> None:
    documents, all_converted = manifests.read_all(files)
    for title, document in documents:
        try:
            conversion = to_jobs(document, gpu_type, sweep)
        except ConversionError as error:
            complain(f"{title}: {error}")
            all_converted = False
            continue
        for warning in conversion.warnings:
            warn(f"{title}: {warning}")
        for job in conversion.jobs:
            # A part that is there twice would be written as an alias, which is awkward to edit.
            dump(json.loads(json.dumps(job)), Format.YAML)
    if not all_converted:
        raise CommandError


def parse_sweep(options: Sequence[str] | None, max_running: int | None) -> Sweep:
    try:
        return Sweep.parse(options or (), max_running)
    except ConversionError as error:
        raise CommandError(f"--sweep: {error}", Exit.USAGE) from None
