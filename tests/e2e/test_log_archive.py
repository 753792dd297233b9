"""The chart's daemon archives a log that a real kubelet rotates. The S3 server runs in the cluster's own network."""

import secrets

import psutil
import pytest

from fournos.sandbox import s3
from tests.e2e import node
from tests.e2e.cluster import eventually
from tests.e2e.test_daemon import hello

PORT, LINES = 9000, 120_000


@pytest.fixture
def archive(hub):
    password, folder = secrets.token_hex(16), hub.directory / "s3"
    argv, env = s3.command(folder, f"{node.ADDRESS}:{PORT}", password)
    server = hub.spawn(*argv, env=env)
    variables = s3.credentials(f"http://{node.ADDRESS}:{PORT}", password)
    hub.create("Secret", {"name": "log-archive"}, stringData=variables)
    upgrade = ("helm", "upgrade", "fournos", "charts/fournos", "--reset-then-reuse-values", "--wait")
    hub.run(*upgrade, f"--set=logs.archive=s3://{s3.BUCKET}/hub,logs.archiveSecret=log-archive")
    yield
    hub.run(*upgrade, "--set=logs.archive=,logs.archiveSecret=")
    for child in psutil.Process(server.pid).children():
        child.kill()
    server.wait()


def test_a_log_is_whole_although_the_node_has_rotated_it_and_its_pod_is_gone(archive, jobs):
    # 15 MiB in the node's file, which is rotated at 10.
    script = (
        f"trap 'sleep 1; printf saved; exit' TERM; seq -f %090.0f {LINES}; sleep 15; echo rested; sleep infinity & wait"
    )
    job = hello(script)
    name = jobs.submit(job)
    jobs.reaches(name, "Running")
    launcher = jobs.pods(name)["launcher"]
    eventually(lambda: jobs.log(launcher, "--tail=1"), lambda seen: seen == "rested\n")
    assert f"{1:090}" not in jobs.log(launcher, "--limit-bytes=100")
    jobs.fournos("stop", name)
    jobs.reaches(name, "Stopped")
    eventually(lambda: not jobs.pods(name))
    eventually(lambda: jobs.fournos("logs", name, "--tail=2"), lambda seen: seen == "rested\nsaved\n")
    # If the rotation falls into the first reading, the daemon cannot know that it has missed nothing.
    seen = [line for line in jobs.fournos("logs", name).splitlines() if "may be missing" not in line]
    printed = [*(f"{each:090}" for each in range(1, LINES + 1)), "rested", "saved"]
    assert (sorted(set(seen) - set(printed)), len(seen)) == ([], len(printed))
    is_in_order = seen == printed  # A diff of these would take minutes.
    assert is_in_order
