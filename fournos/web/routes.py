"""The page's own API. It is no public interface: the page and the server come from the same wheel."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from fournos.api import JOBS, Job
from fournos.core.accounting.ledger import RETENTION
from fournos.sdk import changes
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from fournos.sdk.logs import Choice
from fournos.views.actions import JobAction
from fournos.views.grouping import Grouping
from fournos.views.job_list import Filter, Group
from fournos.web import screens
from fournos.web.encoding import to_json
from fournos.web.errors import in_words
from fournos.web.log_stream import stream_log
from fournos.web.mirror import Mirror
from hearth.kube.errors import Forbidden, KubeError
from hearth.objects import OBJECT_NAME, Json, Key

E = TypeVar("E", bound=StrEnum)

MIRROR = web.AppKey("mirror", Mirror)
routes = web.RouteTableDef()


@routes.get("/api/fleet")
async def fleet(request: web.Request) -> web.Response:
    return _answer(request, await screens.fleet_screen(request.app[MIRROR], datetime.now(UTC)))


@routes.get("/api/jobs")
async def jobs(request: web.Request) -> web.Response:
    query = request.query
    wanted = Filter(query.get("q", ""), query.get("namespace", ""), query.get("owner", ""), query.get("cluster", ""))
    group, page = _choice(request, "state", Group), _number(request, "page") or 1
    return _answer(request, screens.jobs_screen(request.app[MIRROR], wanted, group, page, datetime.now(UTC)))


@routes.get("/api/jobs/{namespace}/{name}")
async def job(request: web.Request) -> web.Response:
    key = Key(request.match_info["namespace"], request.match_info["name"])
    return _answer(request, await screens.job_screen(request.app[MIRROR], key, datetime.now(UTC)))


@routes.get("/api/jobs/{namespace}/{name}/log")
async def log(request: web.Request) -> web.StreamResponse:
    (hub, name), pod = _locate(request), request.query.get("pod")
    worker, attempt = None if pod in ("all", "launcher") else _number(request, "pod"), _number(request, "attempt")
    return await stream_log(request, hub, name, Choice(worker=worker, attempt=attempt, all_pods=pod == "all"))


@routes.get("/api/teams")
async def teams(request: web.Request) -> web.Response:
    days, by = min(_number(request, "days") or 30, RETENTION.days), _choice(request, "by", Grouping) or Grouping.TEAM
    return _answer(request, await screens.teams_screen(request.app[MIRROR], days, by, datetime.now(UTC)))


@routes.post(f"/api/jobs/{{namespace}}/{{name}}/{{action:{'|'.join(JobAction)}}}")
async def act(request: web.Request) -> web.Response:
    (hub, name), action = _locate(request), JobAction(request.match_info["action"])
    found = await hub.load(JOBS, name, Job.of)
    if found.meta.uid != request.query.get("uid"):
        raise CommandError(f"job {name} has been replaced by another of the same name since you were asked")
    if action is JobAction.STOP:
        found = await changes.stop(hub, found)
    elif action is JobAction.RETRY:
        found = await changes.retry(hub, found)
    else:
        found = await changes.suspend(hub, found, action is JobAction.SUSPEND)
    if found.has_ended:
        raise CommandError(f"job {name} had already ended: {found.status.phase}")
    return web.json_response({})


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (CommandError, KubeError) as error:
        status = 409 if isinstance(error, CommandError) else 403 if isinstance(error, Forbidden) else 502
        return web.Response(status=status, text=in_words(error))


def _answer(request: web.Request, screen: Json) -> web.Response:
    frame = screens.frame(request.app[MIRROR], datetime.now(UTC))
    return web.json_response(to_json({"frame": frame, "screen": screen}))


def _locate(request: web.Request) -> tuple[Hub, str]:
    mirror, namespace, name = request.app[MIRROR], request.match_info["namespace"], request.match_info["name"]
    if namespace not in mirror.teams or not OBJECT_NAME.fullmatch(name):
        raise web.HTTPNotFound(text="There is no such job.")
    return mirror.hub.in_namespace(namespace), name


def _choice(request: web.Request, name: str, among: type[E]) -> E | None:
    text = request.query.get(name, "").lower()
    if text and text not in list(among):
        raise web.HTTPBadRequest(text=f"In the address, {name} must be one of: {', '.join(among)}.")
    return among(text) if text else None


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name, "")
    if text and not (text.isdecimal() and len(text) < 10):
        raise web.HTTPBadRequest(text=f"In the address, {name} must be a whole number of at most nine digits.")
    return int(text) if text else None
