"""Sends uploads to the daemon, and holds them on the hub until the jobs that name them exist."""

import base64
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from fournos.api.uploads import Part, Release, UploadRequest, named_in
from fournos.apiserver.api import served_uploads
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from fournos.sdk.upload import Upload
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, KubeError, NotFound, Refused, ServerError, TransientError
from hearth.objects import Json, Resource, dig

# The API server's own limit for a request. It lets a part through at 100 kbit/s.
_TIMEOUT_SECONDS = 60
_PROGRESS_SECONDS = 1


@asynccontextmanager
async def holding(
    hub: Hub,
    job: Json,
    uploads: Sequence[Upload] = (),
    *,
    dry_run: bool = False,
    on_progress: Callable[[str], None] = lambda news: None,
) -> AsyncIterator[None]:
    """Within it, the hub has all that the job names. What no job names afterwards is removed in a few seconds."""
    wanted = {name: Upload(name) for name in named_in(dig(job, "spec", "run"))} | {each.name: each for each in uploads}
    async with AsyncExitStack() as stack:
        if wanted:
            default_team, *_ = await hub.teams()
            client = await stack.enter_async_context(
                Client(hub.client.credentials, timeout=_TIMEOUT_SECONDS, attempts=6)
            )
            namespace = job["metadata"].get("namespace") or hub.namespaces.jobs
            uploader = _Uploader(client, served_uploads(default_team.namespace), namespace)
            missing = {}
            # Those that must be there already go first, so that their absence leaves nothing behind.
            for upload in sorted(wanted.values(), key=lambda each: bool(each.parts)):
                if not dry_run:
                    stack.push_async_callback(uploader.release, upload, hub.client)
                missing[upload] = await uploader.hold(upload, dry_run)
            for upload, indexes in () if dry_run else missing.items():
                await uploader.send(upload, indexes, on_progress)
        yield


class _Uploader:
    def __init__(self, client: Client, resource: Resource, namespace: str) -> None:
        self._client, self._resource, self._namespace = client, resource, namespace
        self._holder = secrets.token_hex(8)

    async def hold(self, upload: Upload, dry_run: bool) -> list[int]:
        status = await self._ask(upload, UploadRequest(hold=upload.hold(self._holder, dry_run=dry_run)))
        if status["missing"] and not upload.parts:
            raise CommandError(f"the job cannot have {upload}: the hub has only a part of it")
        return list(status["missing"])

    async def send(self, upload: Upload, indexes: Sequence[int], on_progress: Callable[[str], None]) -> None:
        total, sent, told = sum(len(upload.parts[index]) for index in indexes), 0, time.monotonic()
        for index in indexes:
            content = base64.b64encode(upload.parts[index]).decode()
            await self._ask(upload, UploadRequest(part=Part(upload.name, index, content)))
            sent += len(upload.parts[index])
            if upload.is_workdir and time.monotonic() - told >= _PROGRESS_SECONDS:
                on_progress(f"uploading {upload}: {sent / 2**20:.1f} of {total / 2**20:.1f} MiB")
                told = time.monotonic()

    async def release(self, upload: Upload, impatient: Client) -> None:
        with suppress(KubeError):  # The hold then ends by itself.
            await impatient.create(
                self._resource, self._body(UploadRequest(release=Release(upload.name, self._holder)))
            )

    async def _ask(self, upload: Upload, request: UploadRequest) -> Json:
        cannot = f"the job cannot have {upload}"
        try:
            return dict((await self._client.create(self._resource, self._body(request)))["status"])
        except Forbidden as error:
            raise Forbidden(f"{cannot}: {error}") from None
        except Refused as error:
            raise CommandError(". ".join(filter(None, (f"{cannot}: {error}", upload.largest_files)))) from None
        except NotFound as error:
            needs = "It takes the daemon's API, which the chart's logs.enabled turns on"
            raise CommandError(f"{cannot}: {error}. {needs}") from None
        except TransientError as error:
            raise ServerError(f"{cannot}, so none is made. The daemon did not take it: {error}") from None

    def _body(self, request: UploadRequest) -> Json:
        return {"metadata": {"namespace": self._namespace}, "spec": request.to_json()}
