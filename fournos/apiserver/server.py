"""The aggregated API. It holds no state: it checks who asks, and passes the request on to the attempt's cluster."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from datetime import datetime

from aiohttp import web
from aiohttp.typedefs import Handler
from obstore.store import ObjectStore

from fournos.api import JOBS, Attempt, Job, Role
from fournos.apiserver.api import LOG_OPTIONS, SessionKind, Subresource, job_reviews, served_claims, served_jobs
from fournos.apiserver.front_proxy import FrontProxy
from fournos.apiserver.reviews import Reviews
from fournos.apiserver.session_policy import NotRunning
from fournos.apiserver.sessions import MOST_SESSIONS, MOST_SESSIONS_PER_USER, Sessions
from fournos.apiserver.uploads import UploadsApi
from fournos.apiserver.volume_claims import ClaimLister
from fournos.logs import tails
from fournos.logs.archive import reader
from fournos.logs.archive.store import AttemptArchive
from fournos.logs.log_clients import MOST_STREAMS, LogClients
from fournos.logs.timestamps import NEVER
from hearth.kube.errors import Forbidden, KubeError, NotFound, Refused, ServerError, Throttled, Unauthorized
from hearth.kube.informer_group import InformerGroup
from hearth.objects import Key, dig

MOST_STREAMS_PER_USER = 100
STALL_SECONDS = 60
_POD_NAME = re.compile(r"[a-z0-9.-]{1,253}")
_CODES = {NotFound: 404, Forbidden: 403, Refused: 400, NotRunning: 409, Throttled: 429, Unauthorized: 401}


class LogsServer:
    def __init__(
        self,
        jobs: InformerGroup[Job],
        log_clients: LogClients,
        reviews: Reviews,
        sessions: Sessions,
        uploads: UploadsApi,
        claims: ClaimLister,
        archive: ObjectStore | None,
        front_proxy: FrontProxy,
    ) -> None:
        self._archive = archive
        self._jobs, self._log_clients, self._front_proxy = jobs, log_clients, front_proxy
        self._served = served_jobs(jobs.main_namespace)
        self._reviews, self._job_reviews = reviews, job_reviews(jobs.main_namespace)
        self._sessions, self._uploads = sessions, uploads.resource
        self._claims, self._served_claims = claims, served_claims(jobs.main_namespace)
        self._open_logs = _Limit("logs", MOST_STREAMS_PER_USER, MOST_STREAMS)
        self._open_sessions = _Limit("sessions", MOST_SESSIONS_PER_USER, MOST_SESSIONS)
        self.app = web.Application(middlewares=[_errors_as_status])
        root = f"/apis/{self._served.api_version}"
        job = f"{root}/namespaces/{{namespace}}/{self._served.plural}/{{name}}"
        self.app.router.add_get(root, self._discovery)
        self.app.router.add_get(f"{job}/{{subresource:{'|'.join(Subresource)}}}", self._get, allow_head=False)
        self.app.router.add_get(f"{job}/{{subresource:{'|'.join(SessionKind)}}}", self._session, allow_head=False)
        self.app.router.add_post(f"{root}/namespaces/{{namespace}}/{self._job_reviews.plural}", self._review)
        self.app.router.add_post(f"{root}/namespaces/{{namespace}}/{self._uploads.plural}", uploads.create)
        # Discovery leaves it out, or the hub would list it whenever a namespace is deleted.
        self.app.router.add_get(f"{root}/namespaces/{{namespace}}/{self._served_claims.plural}", self._list_claims)

    async def _discovery(self, request: web.Request) -> web.Response:
        self._front_proxy.user(request)
        shared = {"singularName": "", "namespaced": True, "kind": JOBS.kind}
        # kubectl takes a group without a resource for a fault. This one has no verb, so nothing tries to list it.
        resources = [{"name": "logs", "verbs": []} | shared | {"kind": "FournosLogs"}]
        resources += [{"name": f"{JOBS.plural}/{each}", "verbs": ["get"]} | shared for each in Subresource]
        resources += [{"name": f"{JOBS.plural}/{each}", "verbs": ["create", "get"]} | shared for each in SessionKind]
        resources += [
            {"name": each.plural, "verbs": ["create"]} | shared | {"kind": each.kind}
            for each in (self._job_reviews, self._uploads)
        ]
        listed = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": self._served.api_version}
        return web.json_response(listed | {"resources": resources})

    async def _review(self, request: web.Request) -> web.Response:
        namespace, served = request.match_info["namespace"], self._job_reviews
        user = await self._front_proxy.authorize(request, "create", served)
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            raise Refused("the request is not JSON") from None
        with self._open_logs.counted(user), _not_the_users_fault():
            review = await self._reviews.review(namespace, dig(body, "spec", "job"))
        answer = {"apiVersion": served.api_version, "kind": served.kind, "status": review.to_json()}
        return web.json_response(answer, status=201)

    async def _list_claims(self, request: web.Request) -> web.Response:
        user = await self._front_proxy.authorize(request, "list", self._served_claims)
        with self._open_logs.counted(user):
            return web.json_response((await self._claims.of_team(request.match_info["namespace"])).to_json())

    async def _get(self, request: web.Request) -> web.StreamResponse:
        user = await self._front_proxy.authorize(request, "get", self._served)
        path, query = request.match_info, request.query
        job, attempt = await self._find(Key(path["namespace"], path["name"]), query.get("attempt"))
        if path["subresource"] == Subresource.TAIL:
            kept = await tails.load(self._log_clients.hub, job, attempt) if attempt else ()
            return web.json_response({"items": [each.to_json() for each in kept]})
        role, pod = query.get("role"), query.get("pod")
        if role not in (None, *Role) or (pod is not None and not _POD_NAME.fullmatch(pod)):
            raise Refused("role must be launcher or worker, and pod the name of a pod")
        with self._open_logs.counted(user), _not_the_users_fault():
            if query.get("archived") == "true":
                return await self._get_archived(request, job, attempt)
            log_source = self._log_clients.of(job, attempt)
            if path["subresource"] == Subresource.PODS:
                return web.json_response({"items": await log_source.pods(Role(role) if role else None, pod)})
            if not (pod and await log_source.pods(name=pod)):
                raise NotFound(f"the attempt has no pod {pod}")
            options = {name: query.get(name) for name in LOG_OPTIONS}
            async with log_source.client.stream(log_source.log_path(pod), options) as chunks:
                return await self._relay(request, chunks)

    async def _get_archived(self, request: web.Request, job: Job, attempt: Attempt | None) -> web.StreamResponse:
        query = request.query
        archive = AttemptArchive(self._archive, job, attempt) if self._archive is not None and attempt else None
        index = await archive.index() if archive else []
        if request.match_info["subresource"] == Subresource.PODS:
            return web.json_response({"containers": [each.to_json() for each in index]})
        # The request only chooses among these, so nothing of it becomes part of a key.
        log = {(each.pod, each.container): each for each in index}.get(
            (query.get("pod", ""), query.get("container", ""))
        )
        if not (archive and log):
            raise NotFound("the archive has no log of this pod and container")
        try:
            since = datetime.fromisoformat(query["sinceTime"]).astimezone() if "sinceTime" in query else NEVER
            tail = max(int(query["tailLines"]), 0) if "tailLines" in query else None
        except (ValueError, OverflowError):
            raise Refused("sinceTime must be a time, and tailLines a number") from None
        async with aclosing(reader.read(archive, log, since, tail)) as pieces:
            return await self._relay(request, pieces)

    async def _session(self, request: web.Request) -> web.StreamResponse:
        # The hub has let the upgrade through as a `get`, which any role that reads everything has.
        user, path = await self._front_proxy.authorize(request, "create", self._served), request.match_info
        if not _POD_NAME.fullmatch(pod := request.query.get("pod", "")):
            raise Refused("pod must be the name of a pod")
        with self._open_sessions.counted(user), _not_the_users_fault():
            # A cache cannot show that the attempt has not been revoked.
            if not (job := await self._read(Key(path["namespace"], path["name"]))):
                raise NotFound(f"there is no job {path['name']}")
            return await self._sessions.serve(request, SessionKind(path["subresource"]), user, job, pod)

    async def _read(self, key: Key) -> Job | None:
        if key.namespace not in self._jobs.by_namespace:
            raise NotFound(f"Fournos runs no jobs from namespace {key.namespace}")
        found = await self._log_clients.hub.find(JOBS, key.name, key.namespace)
        try:
            return Job.of(found) if found else None
        except ValueError:
            raise Refused(f"job {key.name} cannot be read") from None

    async def _find(self, key: Key, attempt_uid: str | None) -> tuple[Job, Attempt | None]:
        job = self._jobs.get(key)
        if not (job and _attempt(job, attempt_uid)):  # The caller may have seen it before we have.
            job = await self._read(key)
        if not job or (attempt_uid and not _attempt(job, attempt_uid)):
            raise NotFound(f"there is no job {key.name} with this attempt")
        return job, _attempt(job, attempt_uid)

    async def _relay(self, request: web.Request, chunks: AsyncIterator[bytes]) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/plain", "X-Content-Type-Options": "nosniff"})
        with suppress(KubeError, TimeoutError, ConnectionError):
            await response.prepare(request)
            async for chunk in chunks:
                await asyncio.wait_for(response.write(chunk), STALL_SECONDS)
                await self._log_clients.pace(len(chunk))
            return response
        # An orderly end would tell the reader that the log is complete.
        if request.transport:
            request.transport.abort()
        return response


class _Limit:
    def __init__(self, what: str, per_user: int, total: int) -> None:
        self._what, self._per_user, self._total = what, per_user, total
        self._open = Counter[str]()

    @contextmanager
    def counted(self, user: str) -> Iterator[None]:
        if self._open[user] >= self._per_user or self._open.total() >= self._total:
            raise Throttled(f"too many {self._what} are open: at most {self._per_user} a user, {self._total} in all")
        self._open += {user: 1}
        try:
            yield
        finally:
            self._open -= {user: 1}


def _attempt(job: Job, uid: str | None) -> Attempt | None:
    return next((each for each in job.status.attempts if each.uid == uid), None)


@contextmanager
def _not_the_users_fault() -> Iterator[None]:
    """A 401 of the target's would make the user's client log in again."""
    try:
        yield
    except Unauthorized as error:
        raise ServerError(f"it refuses the hub's credentials: {error}") from None


@web.middleware
async def _errors_as_status(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except KubeError as error:
        code = _CODES.get(type(error), 502)
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": str(error)}
        return web.json_response(status, status=code)
