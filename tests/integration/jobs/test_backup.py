"""The commands of docs/administrators/backup.md, with the real kubectl."""

import re
import shlex

from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.hub import ROOT, WORKLOAD, tool


async def test_restored_jobs_do_not_run_again(fleet, cli, tmp_path):
    page = (ROOT / "docs/administrators/backup.md").read_text()
    export = re.search(r"^kubectl (get fournosjobs .*) > jobs.yaml$", page, re.MULTILINE)[1]
    restore = re.search(r"^kubectl (create -f) jobs.yaml$", page, re.MULTILINE)[1]
    await fleet.submit("done", hardware=gpus(1), run=run(template(0)))
    await fleet.submit("once", hardware=gpus(1))
    await fleet.submit("again", hardware=gpus(1), run=run(disruptionLimit=1), failover={"fence": False})
    done = await fleet.job("done", "Succeeded")
    await fleet.gone(r.WORKLOADS, "done")
    for name in ("once", "again"):
        await fleet.job(name, "Running")

    backup = tmp_path / "jobs.yaml"
    backup.write_text(await tool("kubectl", fleet.sandbox.hub, *shlex.split(export)))
    single = await tool("kubectl", fleet.sandbox.hub, "get", "fournosjob", "done", "-n", WORKLOAD, "-o", "yaml")
    await cli("delete", "done", "once", "again")
    await tool("kubectl", fleet.sandbox.hub, *shlex.split(restore), backup)

    restored = await fleet.job("done", "Succeeded", completionTime=done["completionTime"])
    assert restored["attempt"]["uid"] == done["attempt"]["uid"]
    await fleet.job("once", "Failed", "restored from a backup")
    await fleet.job("again", "Running", disruptions=1, attempt=lambda attempt: attempt["number"] == 2)

    await cli("delete", "done")
    await cli("submit", "-", "--wait", stdin=single)
    assert (await fleet.job("done", "Succeeded"))["attempt"]["uid"] != done["attempt"]["uid"]
