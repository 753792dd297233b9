"""`fournos logs`."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

from fournos.api import JOBS, ROLE_LABEL, Attempt, Job, Role
from fournos.cli.jobs.pods import Place, place_of
from fournos.cli.terminal import say
from fournos.hub.connection import Hub
from fournos.hub.failure import Exit, Failure
from hearth.kube.informer import NameInformer
from hearth.kube.resources import PODS
from hearth.objects import Json, dig, listing
from hearth.redaction import clean_output

# A pod's name and a container's.
Source = tuple[str, str]


@dataclass(frozen=True)
class Choice:
    worker: int | None = None
    container: str | None = None
    attempt: int | None = None
    tail: int | None = None
    follow: bool = False


async def logs(hub: Hub, name: str, choice: Choice) -> None:
    job = await hub.load(JOBS, name, Job.of)
    if job.kind.locks:
        raise Failure(f"job {name} is a lock, and runs nothing")
    if choice.worker is not None and choice.worker >= job.kind.workers:
        has = f"the workers 0 to {job.kind.workers - 1}" if job.kind.workers else "no workers"
        raise Failure(f"job {name} has {has}", Exit.USAGE)
    await (_follow if choice.follow else _print_once)(hub, job, choice)


async def _print_once(hub: Hub, job: Job, choice: Choice) -> None:
    async with place_of(hub, job, _attempt(job, choice)) as place:
        sources = _sources(place, await place.pods(), choice)
        if not sources:
            raise _nothing(job, place)
        for source in sources:
            await _copy(place, source, choice)


async def _follow(hub: Hub, job: Job, choice: Choice) -> None:
    jobs, name = NameInformer(hub.client, JOBS, Job.of, job.meta.namespace), job.meta.name

    def is_over(attempt: Attempt | None) -> bool:
        latest = jobs.get(name)
        return not (latest and attempt and (current := latest.status.open_attempt) and current.uid == attempt.uid)

    def has_launched() -> bool:
        status = jobs[name].status if name in jobs else None
        return not status or status.ended or bool(status.open_attempt and status.open_attempt.launched_at)

    async with hub.watch(jobs) as watch:
        if choice.attempt is None and not has_launched():
            say(f"Waiting for {name} to launch.", stderr=True)
            await watch.until(has_launched)
    job = jobs.get(name, job)
    attempt, copied = _attempt(job, choice), set[Source]()
    async with place_of(hub, job, attempt) as place:
        pods: NameInformer[Json] = NameInformer(place.client, PODS, dict, place.namespace, labels=place.labels)

        def fresh() -> list[Source]:
            return [source for source in _sources(place, pods.values(), choice) if source not in copied]

        async with hub.watch(jobs, pods) as watch:
            # A pipeline goes on from pod to pod.
            while place.on_hub or not copied:
                await watch.until(lambda: fresh() or is_over(attempt))
                if not (sources := fresh()):
                    break
                copied.add(sources[0])
                await _copy(place, sources[0], choice)
        if not copied:
            raise _nothing(jobs.get(name, job), place)


def _attempt(job: Job, choice: Choice) -> Attempt | None:
    launched = {attempt.number: attempt for attempt in job.status.attempts if attempt.launched_at}
    if choice.attempt is not None and choice.attempt not in launched:
        known = listing(map(str, launched))
        raise Failure(f"job {job.meta.name} has launched no attempt {choice.attempt}; it has launched: {known}")
    if not launched and not job.kind.resolves:
        raise Failure(f"job {job.meta.name} has launched nothing. {job.status.message}")
    return launched.get(choice.attempt or max(launched, default=0))


def _sources(place: Place, pods: Iterable[Json], choice: Choice) -> list[Source]:
    """The containers that have started: every one of a pipeline, or the chosen one of a gang."""
    if place.on_hub:
        ordered = sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
        wanted = [(pod, each["name"]) for pod in ordered for each in pod["spec"]["containers"]]
        wanted = [(pod, container) for pod, container in wanted if choice.container in (None, container)]
    else:
        wanted = [(pod, _container(pod, choice)) for pod in pods if _is_chosen(pod, choice)]
    return [(pod["metadata"]["name"], container) for pod, container in wanted if _has_started(pod, container)]


def _is_chosen(pod: Json, choice: Choice) -> bool:
    if choice.worker is None:
        return bool(pod["metadata"]["labels"].get(ROLE_LABEL) == Role.LAUNCHER)
    return str(pod["metadata"]["name"]).endswith(f"-{Role.WORKER}-{choice.worker}")


def _container(pod: Json, choice: Choice) -> str:
    names = [each["name"] for field in ("containers", "initContainers") for each in pod["spec"].get(field, ())]
    default = dig(pod, "metadata", "annotations", "kubectl.kubernetes.io/default-container")
    name: str = choice.container or default or names[0]
    if name not in names:
        raise Failure(f"pod {pod['metadata']['name']} has no container {name}; it has: {listing(names)}")
    return name


def _has_started(pod: Json, container: str) -> bool:
    statuses = [*(dig(pod, "status", "containerStatuses") or ()), *(dig(pod, "status", "initContainerStatuses") or ())]
    return any(each["name"] == container and each["state"].keys() & {"running", "terminated"} for each in statuses)


def _nothing(job: Job, place: Place) -> Failure:
    return Failure(f"no such container has started in {place.name}, or its pod is gone. {job.status.message}")


async def _copy(place: Place, source: Source, choice: Choice) -> None:
    pod, container = source
    if place.on_hub:
        print(f"==> {pod}/{container} <==", flush=True)
    tail = "" if choice.tail is None else str(choice.tail)
    query = {"container": container, "follow": "true" if choice.follow else "", "tailLines": tail}
    # A file gets even the bytes that are not UTF-8. A terminal might take them for commands.
    errors = "replace" if sys.stdout.isatty() else "surrogateescape"
    async for line in place.client.lines(PODS.path(place.namespace, pod, "log"), query):
        sys.stdout.buffer.write(clean_output(line.decode(errors=errors)).encode(errors=errors))
        sys.stdout.buffer.flush()
