"""The aggregated API's resource `uploads`, through which a user stores a workdir or a Secret."""

import asyncio

from aiohttp import web

from fournos.api.uploads import UploadRequest
from fournos.apiserver.api import served_uploads
from fournos.apiserver.front_proxy import FrontProxy
from fournos.controller.uploads.store import UploadStore
from hearth.kube.errors import NotFound, Refused
from hearth.objects import Json

# For each team. Each request has most of a MiB in memory, several times over.
_AT_ONCE = 4


class UploadsApi:
    def __init__(self, store: UploadStore, front_proxy: FrontProxy) -> None:
        self.resource = served_uploads(store.records.main_namespace)
        self._store, self._front_proxy = store, front_proxy
        self._turns = {namespace: asyncio.Semaphore(_AT_ONCE) for namespace in store.records.by_namespace}

    async def create(self, request: web.Request) -> web.Response:
        namespace, served = request.match_info["namespace"], self.resource
        await self._front_proxy.authorize(request, "create", served)
        if namespace not in self._turns:
            raise NotFound(f"Fournos runs no jobs from namespace {namespace}")
        async with self._turns[namespace]:
            try:
                asked = UploadRequest.parse((await request.json())["spec"])
            except (ValueError, LookupError, TypeError, RecursionError):  # Its text may quote a secret.
                raise Refused("the request is not a valid Upload") from None
            status = await self._carry_out(namespace, asked)
        return web.json_response({"apiVersion": served.api_version, "kind": served.kind, "status": status}, status=201)

    async def _carry_out(self, namespace: str, asked: UploadRequest) -> Json:
        if asked.hold:
            return {"missing": await self._store.hold(namespace, asked.hold)}
        if asked.part:
            await self._store.put(namespace, asked.part)
        elif asked.release:
            await self._store.release(namespace, asked.release)
        else:
            raise Refused("an Upload's spec has one of hold, part and release")
        return {}
