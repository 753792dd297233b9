"""Jobs from Python. Every call blocks, and works where an event loop already runs, as in a notebook."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Self, TypeVar, Unpack

from anyio.from_thread import start_blocking_portal

from fournos import api, convert
from fournos.api.volumes import VolumeClaim
from fournos.config.environment import StartupError
from fournos.convert.sweeps import Sweep
from fournos.sdk import changes, launch_keywords, phases, submission, sweeps, volumes, waiting
from fournos.sdk.connection import Hub, cannot_read, connect
from fournos.sdk.exec import capture
from fournos.sdk.failure import Absent, CommandError
from fournos.sdk.launch_keywords import LaunchKeywords, StrPath
from fournos.sdk.logs import Choice, time_of
from fournos.sdk.logs import read as read_logs
from fournos.sdk.options import HubOptions
from fournos.sdk.port_forward import Forwarder, Ports
from fournos.sdk.upload import Upload
from hearth.documents import DocumentError, read_documents, read_start
from hearth.kube import errors
from hearth.objects import Json, Unreadable

__all__ = ["AlreadyExists", "Client", "Error", "Forbidden", "Invalid", "Job", "NotFound", "Timeout", "Unavailable"]

T = TypeVar("T")
# A parsed manifest, its YAML or JSON text, or the path of its file.
Manifest = Mapping[str, Any] | str | os.PathLike[str]

_log = logging.getLogger(__name__)


class Error(Exception):
    """The base of all that a Client raises."""


class NotFound(Error):
    """There is no such job, or it was deleted meanwhile."""


class AlreadyExists(Error):
    """The job's name is taken."""


class Invalid(Error):
    """The manifest is wrong, or its job could not run."""


class Forbidden(Error):
    """The hub refuses the credentials, or they lack the right."""


class Unavailable(Error):
    """No answer came. A job that was being submitted may exist all the same."""


class Timeout(Error, TimeoutError):
    """The job has not ended in time, and carries on."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Job(api.JobStatus):
    """A job as it was when it was read. It has each field of a FournosJob's `status`, in snake case."""

    name: str
    namespace: str
    # Its `spec.env`, which has the values of a job of a sweep.
    env: Mapping[str, str] = field(hash=False)

    def __repr__(self) -> str:
        return f"Job({self.name!r}, phase={self.phase}, cluster={self.cluster}, message={self.message!r})"


class Client:
    """The hub and the namespace are chosen as on the command line, the environment included."""

    def __init__(
        self, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None, namespace: str | None = None
    ) -> None:
        options = HubOptions(
            namespace=namespace,
            workload_namespace=os.environ.get("FOURNOS_WORKLOAD_NAMESPACE"),
            clusters_namespace=os.environ.get("HEARTH_NAMESPACE"),
            secrets_namespace=os.environ.get("FOURNOS_SECRETS_NAMESPACE"),
            context=context,
            kubeconfig=Path(kubeconfig).expanduser() if kubeconfig else None,
        )
        with ExitStack() as stack, _typed_errors(Error):
            self._portal = stack.enter_context(start_blocking_portal(name="fournos"))
            stack.callback(self._portal.call, self._portal.stop, True)  # It cancels what other threads wait for.
            self._hub = stack.enter_context(self._portal.wrap_async_context_manager(self._connected(options)))
            self._stack: ExitStack | None = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        stack, self._stack = self._stack, None
        if stack:
            stack.close()

    def launch(
        self,
        image: str,
        command: str | Sequence[str] = (),
        *,
        replace: bool = False,
        check: bool = True,
        dry_run: bool = False,
        **options: Unpack[LaunchKeywords],
    ) -> Job:
        """Runs a command in an image. The options are the flags of `fournos launch`."""
        with _typed_errors(Invalid):
            job, uploads = launch_keywords.prepare(image, command, options, _log.warning)
        return self._submit(job, None, None, uploads, replace, check, dry_run)[0]

    def launch_sweep(
        self,
        image: str,
        command: str | Sequence[str],
        values: Mapping[str, Iterable[object]],
        *,
        max_running: int | None = None,
        replace: bool = False,
        check: bool = True,
        dry_run: bool = False,
        **options: Unpack[LaunchKeywords],
    ) -> list[Job]:
        """The same for each combination of the variables' values."""
        with _typed_errors(Invalid):
            sweep = Sweep.of(values, max_running)
            job, uploads = launch_keywords.prepare(image, command, options, _log.warning)
        return self._submit(job, None, sweep, uploads, replace, check, dry_run)

    def submit(
        self,
        manifest: Manifest,
        *,
        gpu_type: str | None = None,
        workdir: StrPath | None = None,
        replace: bool = False,
        check: bool = True,
    ) -> Job:
        """A FournosJob, PyTorchJob, MPIJob or batch Job. `gpu_type` is for one that names none.

        With `check`, a job that could not run raises Invalid and is not created.
        With `replace`, a job of the same name is stopped, and runs again from this manifest.
        """
        with _typed_errors(Invalid):
            document = _document(manifest)
            if convert.to_jobs(document, gpu_type).sweep:
                raise Invalid("the manifest makes several jobs; use submit_sweep")
        return self._submit(document, gpu_type, None, _packed(workdir), replace, check)[0]

    def submit_sweep(
        self,
        manifest: Manifest,
        values: Mapping[str, Iterable[object]] | None = None,
        *,
        max_running: int | None = None,
        gpu_type: str | None = None,
        workdir: StrPath | None = None,
        replace: bool = False,
        check: bool = True,
    ) -> list[Job]:
        """A job for each combination of the variables' values. Those that exist already are returned as they are."""
        with _typed_errors(Invalid):
            document, sweep = _document(manifest), Sweep.of(values or {}, max_running)
        return self._submit(document, gpu_type, sweep, _packed(workdir), replace, check)

    def stale_since(self) -> datetime | None:
        """None while the daemon runs. Otherwise when it last did, which is how old every job's status is."""
        self._run(self._hub.heartbeat.check)
        return self._hub.heartbeat.silent_since

    def get(self, name: str) -> Job:
        return _public(self._load(name))

    def jobs(self, *, sweep: str | None = None, phase: str | None = None) -> list[Job]:
        """The oldest first."""

        async def read() -> Iterable[api.Job]:
            if sweep:
                found = await sweeps.members(self._hub, sweep)
                self._hub.warn_of_unreadable(api.JOBS, found.jobs)
                if found.missing:
                    self._hub.warn(found.missing)
                return [each for each in found.jobs if isinstance(each, api.Job)]
            return (await self._hub.read(api.JOBS, api.Job.of)).values()

        with _typed_errors(Invalid):
            wanted = phases.parse_phases([phase] if phase else ())
        self._run(self._hub.heartbeat.check)
        return _oldest_first(job for job in self._run(read) if not wanted or phases.is_in(job, wanted))

    def wait(self, name: str, timeout: float | None = None) -> Job:
        """Returns the job once it has ended, whichever way: look at its `phase`. The timeout is in seconds."""
        return _public(self._wait(f"job {name}", [self._load(name)], timeout)[0])

    def wait_sweep(self, name: str, timeout: float | None = None) -> list[Job]:
        """Returns all of the sweep's jobs once they have ended. Raises NotFound if one of them is missing."""
        found = self._run(lambda: sweeps.members(self._hub, name), NotFound)
        if found.missing:
            raise NotFound(found.missing)
        if unreadable := [each for each in found.jobs if isinstance(each, Unreadable)]:
            raise Error(cannot_read(api.JOBS, unreadable[0]))
        jobs = [each for each in found.jobs if isinstance(each, api.Job)]
        return _oldest_first(self._wait(f"sweep {name}", jobs, timeout))

    def logs(
        self,
        name: str,
        follow: bool = False,
        *,
        worker: int | None = None,
        tail: int | None = None,
        attempt: int | None = None,
        container: str | None = None,
        since: str | datetime | timedelta | None = None,
        timestamps: bool = False,
    ) -> Iterator[str]:
        """The launcher's lines, without their line ends. With `follow`, across restarts until the job has ended."""
        self._load(name)  # So that a wrong name raises here, and not at the first line.
        with _typed_errors(Invalid):
            choice = Choice(worker, container, attempt, tail, follow, since=time_of(since))
        return self._lines(name, choice, timestamps)

    def exec(
        self,
        name: str,
        command: Sequence[str],
        *,
        worker: int | None = None,
        container: str | None = None,
        stdin: bytes | None = None,
    ) -> CompletedProcess[bytes]:
        """Runs a command in the launcher's pod, and returns its exit code and output as `subprocess.run` does."""
        return self._run(lambda: capture(self._hub, name, command, stdin, worker, container))

    @contextmanager
    def port_forward(self, name: str, remote: int, local: int = 0, *, worker: int | None = None) -> Iterator[int]:
        """Gives a port on 127.0.0.1, by default a free one, that leads to the job across its restarts."""
        with ExitStack() as stack:
            with _typed_errors(Error):
                listening = Forwarder.listening(self._hub, name, [Ports(local, remote)], worker, _log.info)
                forwarder = stack.enter_context(self._portal.wrap_async_context_manager(listening))
            following = self._portal.start_task_soon(forwarder.follow)
            stack.callback(following.cancel)
            yield forwarder.ports[0].local
            if following.done():
                with _typed_errors(Error):
                    following.result()

    def volumes(self) -> list[VolumeClaim]:
        """The team's volume claims on each cluster. A cluster that does not tell gets a warning."""
        return list(self._run(lambda: volumes.read(self._hub)).items)

    def stop(self, name: str) -> Job:
        """Asks for a graceful stop, which `wait` sees to its end."""
        job = self._load(name)
        return _public(self._run(lambda: changes.stop(self._hub, job)))

    def suspend(self, name: str) -> Job:
        """Asks for its pods to be stopped and its quota to be freed, until `resume`."""
        job = self._load(name)
        return _public(self._run(lambda: changes.suspend(self._hub, job, True)))

    def resume(self, name: str) -> Job:
        job = self._load(name)
        return _public(self._run(lambda: changes.suspend(self._hub, job, False)))

    def retry(self, name: str) -> Job:
        """Runs a job again that has ended. From now on `get` and `wait` tell of the new run."""
        job = self._load(name)
        return _public(self._run(lambda: changes.retry(self._hub, job)))

    def delete(self, name: str, timeout: float | None = None) -> None:
        """Returns once the job is gone, with its pods and its logs. The timeout is in seconds."""
        job = self._load(name)
        self._run(lambda: changes.delete(self._hub, job))
        late = f"job {name} is still being deleted after {timeout} s"
        self._run_within(timeout, lambda: waiting.wait_until_gone(self._hub, [job]), late)

    def _submit(
        self,
        document: Json,
        gpu_type: str | None,
        sweep: Sweep | None,
        uploads: Sequence[Upload],
        replace: bool,
        check: bool,
        dry_run: bool = False,
    ) -> list[Job]:
        self._run(self._hub.heartbeat.check)
        done = self._run(
            lambda: submission.submit(
                self._hub,
                document,
                gpu_type=gpu_type,
                sweep=sweep,
                uploads=uploads,
                replacing=replace,
                check=check,
                dry_run=dry_run,
                on_progress=_log.info,
            ),
            Invalid,
        )
        return [_public(api.Job.of(each)) for each in done.jobs]

    def _wait(self, what: str, jobs: list[api.Job], timeout: float | None) -> list[api.Job]:
        def lost(how: waiting.Lost) -> None:
            raise Error(how.unreadable) if how.unreadable else NotFound(f"job {how.job.meta.name} was deleted")

        if all(job.has_ended for job in jobs):
            return jobs
        late = f"{what} has not ended after {timeout} s, and carries on"
        return self._run_within(timeout, lambda: waiting.wait_for(self._hub, jobs, on_lost=lost), late)

    def _run_within(self, timeout: float | None, work: Callable[[], Awaitable[T]], late: str) -> T:
        async def run() -> T:
            try:
                async with asyncio.timeout(timeout), self._hub.heartbeat.watched():
                    return await work()
            except TimeoutError:
                raise Timeout(late) from None

        return self._run(run)

    def _load(self, name: str) -> api.Job:
        self._run(self._hub.heartbeat.check)
        return self._run(lambda: self._hub.load(api.JOBS, name, api.Job.of))

    def _lines(self, name: str, choice: Choice, timestamps: bool) -> Iterator[str]:
        lines = read_logs(self._hub, name, choice)  # If it is dropped half read, its event loop closes it.
        while line := self._run(lambda: anext(lines, None)):
            if line.notice:
                _log.warning("%s", line.text)
            else:
                yield line.time_prefix * timestamps + line.text

    def _run(self, work: Callable[[], Awaitable[T]], refusal: type[Error] = Error) -> T:
        async def run() -> T:
            with _typed_errors(refusal):
                return await work()

        if self._stack is None:
            raise Error("the client is closed")
        future = self._portal.start_task_soon(run)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, or a notebook's interrupt.

    @asynccontextmanager
    async def _connected(self, options: HubOptions) -> AsyncIterator[Hub]:
        """As a method, it keeps an unclosed client alive. One that is collected as Python exits would hang."""
        async with connect(options, _log.warning) as hub:
            yield hub


def _public(job: api.Job) -> Job:
    shown = job.shown_status
    status = {field.name: getattr(shown, field.name) for field in fields(shown)}
    return Job(name=job.meta.name, namespace=job.meta.namespace, env=job.spec.env or {}, **status)


def _oldest_first(jobs: Iterable[api.Job]) -> list[Job]:
    return [_public(job) for job in sorted(jobs, key=lambda job: (job.meta.created, job.meta.name))]


def _packed(workdir: StrPath | None) -> list[Upload]:
    with _typed_errors(Invalid):
        return [Upload.of_folder(Path(workdir), _log.warning)] if workdir else []


def _document(manifest: Manifest) -> Json:
    if isinstance(manifest, Mapping):
        return dict(manifest)
    is_text = isinstance(manifest, str) and ("\n" in manifest or manifest.startswith("{"))
    try:
        documents = read_documents(str(manifest).encode() if is_text else read_start(Path(manifest).expanduser()))
    except OSError as error:
        raise Invalid(f"{manifest}: {error.strerror}") from None
    if len(documents) != 1:
        raise Invalid(f"a manifest must hold one job, and this one holds {len(documents)}")
    return documents[0]


@contextmanager
def _typed_errors(refusal: type[Error]) -> Iterator[None]:
    """`refusal` is for an error that says only that the request is wrong."""
    try:
        yield
    except (Absent, errors.NotFound) as error:
        raise NotFound(str(error)) from None
    except errors.AlreadyExists as error:
        raise AlreadyExists(str(error)) from None
    except (errors.Forbidden, errors.Unauthorized) as error:
        raise Forbidden(str(error)) from None
    except errors.TransientError as error:
        raise Unavailable(str(error)) from None
    except (CommandError, errors.KubeError, StartupError, DocumentError, convert.ConversionError) as error:
        raise refusal(str(error)) from None
