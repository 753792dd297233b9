"""How long `launch --workdir` takes, and how often a sweep's workdir is stored."""

import asyncio
import base64
import os
import random
import statistics
import sys
import time

from benchmarks.rig import report
from fournos.api.uploads import PART_KEY, UPLOAD_LABEL
from fournos.sandbox.control_plane import logs_api
from fournos.sdk.upload import Upload
from tests import kinds as r
from tests.builders import write_files
from tests.integration.commands import environment
from tests.integration.hub import TARGET_NS, WORKLOAD
from tests.integration.world import eventually

FILES, BYTES, RUNS, SWEEP = 1000, 5 * 2**20, 5, 200


async def uploads(rig):
    """The files are random, so all 5 MiB are sent. A time is that of the whole command, with Python's start."""
    await eventually(await logs_api.register(rig.sandbox.hub, rig.daemon.logs_port))
    folder = rig.sandbox.directory / "workdir"

    async def fournos(*args):
        began = time.monotonic()
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "fournos", *args, env=os.environ | environment(rig), stdout=asyncio.subprocess.DEVNULL
        )
        assert await process.wait() == 0
        return time.monotonic() - began

    async def launch(*flags):
        return await fournos("launch", "--image=busybox", "--gpus=h100:1", *flags)

    async def stored_bytes(client, namespace):
        found = await client.list(r.CONFIG_MAPS, namespace, labels=UPLOAD_LABEL)
        return sum(len(base64.b64decode(each["binaryData"][PART_KEY])) for each in found if "binaryData" in each)

    places = {"hub": (rig.hub, WORKLOAD)} | {name: (rig.server(name).client, TARGET_NS) for name in ("east", "west")}
    bare, times = [], []
    for _ in range(RUNS):
        write_files(folder, {f"{index % 50}/{index}.py": random.randbytes(BYTES // FILES) for index in range(FILES)})
        for measured, flags in ((bare, ()), (times, ("--workdir", folder))):
            measured.append(await launch("--name=one", *flags))
            await fournos("delete", "one")
            await rig.settle()
    what, median = f"launch with {FILES} files and 5 MiB, median of {RUNS}", statistics.median(times)
    report(what, f"{median:.1f} s (at most {max(times):.1f})", "3 s", median <= 3, f"{statistics.median(bare):.1f} s")

    for place in places.values():
        await eventually(lambda place=place: stored_bytes(*place), lambda size: size == 0)
    await rig.set_nodes("east", 13)
    await rig.set_nodes("west", 13)
    seconds = await launch("--name=many", f"--sweep=SEED=1..{SWEEP}", "--workdir", folder)
    await rig.reached(r.JOBS, "Succeeded", *(f"many-seed-{number + 1}" for number in range(SWEEP)))
    size = sum(map(len, Upload.of_folder(folder, print).parts))
    copies = {name: await stored_bytes(*place) / size for name, place in places.items()}
    counted = ", ".join(f"{count:g} on {name}" for name, count in copies.items())
    what = f"copies of the workdir of a sweep of {SWEEP}"
    report(what, f"{counted} (submitted in {seconds:.1f} s)", "1 on each", set(copies.values()) == {1})
