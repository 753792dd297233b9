"""Reading a log through what breaks on the way. The pods and the hub are stand-ins."""

import asyncio
import ssl
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
import trustme

from fournos.apiserver.api import served_jobs
from fournos.apiserver.front_proxy import CONFIG_MAP
from fournos.daemon.endpoints import serving_logs
from fournos.logs.tails import Tail
from fournos.sandbox.ports import LOOPBACK, free_port
from fournos.sdk import logs
from fournos.sdk.attempt_logs import AttemptLog, Choice
from fournos.sdk.failure import CommandError
from fournos.sdk.pods import ServedLogSource
from hearth.kube.errors import NotFound, Unreachable
from hearth.kube.informer_group import InformerGroup
from hearth.objects import Key
from tests.builders import run
from tests.unit.logs.test_logs import RUNNING, exited, pod
from tests.unit.snapshots import NOW, launched, snapshot

JOB = launched().job
LAUNCHER = "train-launcher"


def line(number):
    return f"2026-01-01T12:00:00.{number:09}Z {number}\n"


class Script(ServedLogSource):
    """Each reading gives some line numbers and then perhaps an error. The pod runs until the last reading."""

    def __init__(self, *readings, kept=()):
        vars(self).update(readings=list(readings), kept=kept, has_pod=bool(readings))

    async def pods(self, role=None, name=None):
        return [pod(LAUNCHER, main=RUNNING if self.readings else exited(0))] * self.has_pod

    async def lines(self, pod, options, idle=None):
        for each in self.readings.pop(0):
            if isinstance(each, Exception):
                raise each
            yield line(each * 1000).encode()

    async def archived(self):
        return []

    async def tails(self):
        return [Tail(LAUNCHER, container, NOW, line(number * 1000)) for container, number in self.kept]


def reader(log_source, **choice):
    shown = []

    async def emit(each):
        if not each.notice:
            shown.append(int(each.text) // 1000)

    return AttemptLog(JOB, JOB.status.attempt, log_source, Choice(**choice), emit), shown


async def test_a_follower_outlasts_a_kubelet_that_restarts():
    log, shown = reader(Script([1], [NotFound("pod does not exist")], [1, 2]))
    await log.follow()
    assert shown == [1, 2]


async def test_a_reader_that_was_dropped_goes_on_while_that_brings_more():
    lost = Unreachable("lost")
    log, shown = reader(Script([1, lost], [1, 2, lost], [1, 2, lost], [1, 2, 3]))
    assert "lost" in str(await log.copy())
    assert shown == [1, 2]


@pytest.mark.parametrize(
    ("readings", "kept", "container", "expected"),
    [
        pytest.param([[1]], [("sidecar", 9)], None, [1], id="the pod is there"),
        pytest.param([], [("main", 1), ("sidecar", 9)], None, [1], id="the pod is gone"),
        pytest.param([], [("main", 1), ("sidecar", 9)], "sidecar", [9], id="it is asked for"),
        pytest.param([], [("init", 9)], None, [9], id="nothing else has run"),
    ],
)
async def test_another_containers_failure_is_not_mixed_into_the_output(readings, kept, container, expected):
    log, shown = reader(Script(*readings, kept=kept), container=container)
    await log.copy()
    assert shown == expected


async def test_a_merged_log_names_the_pods_that_it_lacks():
    job, notices = launched(run=run(workers=2)).job, []

    async def emit(each):
        notices.extend([each.text] * each.notice)

    log = AttemptLog(job, job.status.attempt, Script([]), Choice(all_pods=True), emit)
    await log.copy()
    await log.name_missing_pods()
    assert [each.partition(":")[0] for each in notices] == ["The logs of worker-0, worker-1 are missing"]


async def test_nobody_waits_for_a_schedule_to_launch():
    async def load(*_):
        return snapshot(schedule="0 * * * *").job

    with pytest.raises(CommandError, match="name one of its runs"):
        await logs.copy(SimpleNamespace(load=load), "train", Choice(follow=True), None)


class Hub:
    """Names an authority for its front proxy, allows everything, and has no kept log."""

    def __init__(self, authority):
        self.authority, self.reviewed = authority, []

    async def pages(self, resource, *_, **__):
        data = {
            "requestheader-client-ca-file": self.authority.cert_pem.bytes().decode(),
            "requestheader-group-headers": '["X-Remote-Group"]',
        }
        metadata = {"name": CONFIG_MAP, "resourceVersion": "1"}
        yield {"metadata": metadata, "items": [{"metadata": metadata, "data": data}] * (resource.kind == "ConfigMap")}

    async def lines(self, *_):
        for each in ():
            yield each

    async def create(self, _, review):
        self.reviewed.append(review["spec"])
        return {"status": {"allowed": True}}

    async def find(self, *_):
        return None


async def test_a_new_leader_serves_a_user_of_many_groups_behind_an_intermediate_authority():
    hub, port = Hub(trustme.CA().create_child_ca()), free_port()
    jobs = InformerGroup(hub, None, lambda _: JOB, ["fournos"])
    jobs.by_namespace["fournos"].remember(
        {"metadata": {"name": "train", "namespace": "fournos", "resourceVersion": "1"}}
    )
    assert Key("fournos", "train") in jobs
    assert not jobs.is_listed("fournos")  # As while a standby that has won the lease lists everything again.

    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    hub.authority.issue_cert("proxy").configure_cert(context)
    groups = [f"group-{index}" for index in range(300)]
    path = served_jobs("fournos").path("fournos", "train", "tail")
    uploads = SimpleNamespace(run=asyncio.Event().wait, records=jobs)
    async with (
        serving_logs(LOOPBACK, port, jobs, SimpleNamespace(hub=hub), None, None, uploads, None, None),
        httpx.AsyncClient(verify=context, trust_env=False) as http,
    ):
        answer = await http.get(
            f"https://{LOOPBACK}:{port}{path}?attempt=attempt-uid",
            headers=[("X-Remote-Group", each) for each in groups],
        )
    assert (answer.status_code, answer.json()) == (200, {"items": []})
    assert hub.reviewed[0]["groups"] == groups


def test_an_attempt_keeps_its_workers_when_the_job_is_replaced_by_a_smaller_one():
    s = launched()
    job = s.with_attempt(replace(s.attempt, workers=s.traits.workers + 1)).job
    logs._check(job, Choice(worker=s.traits.workers, attempt=s.attempt.number))
    with pytest.raises(CommandError, match="workers"):
        logs._check(job, Choice(worker=s.traits.workers + 1, attempt=s.attempt.number))
