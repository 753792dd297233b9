"""Stores uploads in the teams' namespaces, within the bounds. Any replica can take any step of one."""

import asyncio
import base64
import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field, TypeAdapter

from fournos.api import PROPAGATE_LABEL, uploads
from fournos.api.uploads import PART_BYTES, UPLOAD_LABEL, Hold, Part, Release, is_workdir, part_name
from fournos.config.settings import FournosSettings
from fournos.controller.uploads import record
from fournos.controller.uploads.record import OVERHEAD_BYTES, RECORD_LABEL, Record
from hearth.api import KUBECONFIG_KEY
from hearth.kube.client import Client
from hearth.kube.errors import AlreadyExists, NotFound, Refused, Throttled
from hearth.kube.informer_group import InformerGroup
from hearth.kube.resources import CONFIG_MAPS, SECRETS
from hearth.objects import Json, Key, dig

_VARIABLES = TypeAdapter(dict[Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$")], str])


class UploadStore:
    def __init__(self, hub: Client, settings: FournosSettings) -> None:
        namespaces = [team.namespace for team in settings.all_teams]
        self.records = InformerGroup(hub, CONFIG_MAPS, Record.of, namespaces, labels=RECORD_LABEL)
        self._hub, self._settings = hub, settings
        self._admitting = asyncio.Lock()

    async def run(self) -> None:
        await asyncio.gather(*(informer.run() for informer in self.records.by_namespace.values()))

    async def hold(self, namespace: str, hold: Hold) -> list[int]:
        """Returns the parts that the hub lacks. Raises Throttled for what a second try will get past."""
        key, now = Key(namespace, hold.name), datetime.now(UTC)
        if hold.size:
            _check_description(hold)
        found = await self._find(key)
        if found is None:
            await self._admit(namespace, hold, now)
            return list(range(len(hold.digests) or 1))
        if not hold.dry_run:
            # The collector marks only the version that it has judged, so either it sees this hold or we see its mark.
            try:
                found = Record.of(await self._hub.patch(CONFIG_MAPS, key.name, namespace, found.hold(hold.holder, now)))
            except NotFound:
                raise Throttled(f"{hold.name} has just been removed") from None
        if found.removing:
            raise Throttled(f"{hold.name} is being removed")
        return await self._missing(found)

    async def put(self, namespace: str, part: Part) -> None:
        key = Key(namespace, part.name)
        held = await self._find(key)
        if held is None or held.removing:
            raise Refused(f"{part.name} is not held")
        content = _checked_content(held, part)
        with suppress(AlreadyExists):
            if is_workdir(part.name):
                await self._hub.create(CONFIG_MAPS, _config_map(key, part))
            else:
                await self._hub.create(SECRETS, _secret(key, content))
        # Without a record, no bound would count the part and nothing would remove it.
        if (held := await self._find(key)) is None or held.removing:
            await self._delete_parts(key)
            raise Refused(f"{part.name} is not held")

    async def release(self, namespace: str, release: Release) -> None:
        if found := await self._find(Key(namespace, release.name)):
            with suppress(NotFound):
                await self._hub.patch(CONFIG_MAPS, release.name, namespace, found.release(release.holder))

    async def remove(self, judged: Record) -> None:
        """Raises Conflict if it has been held since."""
        key = judged.meta.key
        with suppress(NotFound):
            await self.records.patch(key, record.REMOVAL, version=judged.meta.version)
            await self._delete_parts(key)
            await self._hub.delete(CONFIG_MAPS, key.name, key.namespace, uid=judged.meta.uid)

    async def _find(self, key: Key) -> Record | None:
        found = await self._hub.find(CONFIG_MAPS, key.name, key.namespace)
        if found and not dig(found, "metadata", "labels", RECORD_LABEL):
            raise Refused(f"the name {key.name} belongs to something else")
        return Record.of(found) if found else None

    async def _admit(self, namespace: str, hold: Hold, now: datetime) -> None:
        if not hold.size:
            way = "add --workdir" if is_workdir(hold.name) else "add --secret"
            raise Refused(f"it is not on the hub, and a file holds only its name; {way}")
        if not is_workdir(hold.name) and await self._hub.find(SECRETS, hold.name, namespace):
            raise Refused(f"the name {hold.name} belongs to something else")
        async with self._admitting:
            if not self.records.is_listed(namespace):
                cause = self.records.by_namespace[namespace].error or "it has only just started"
                raise Throttled(f"the daemon cannot count the team's uploads: {cause}")
            self._check_bounds(Key(namespace, hold.name), hold.size)
            try:
                if not hold.dry_run:
                    await self.records.create(record.manifest(namespace, hold, now))
            except AlreadyExists:
                raise Throttled(f"{hold.name} has just been stored by someone else") from None

    def _check_bounds(self, new: Key, size: int) -> None:
        sizes = {key: each.size + OVERHEAD_BYTES for key, each in self.records.items() if key != new}
        of_team = sum(each for key, each in sizes.items() if key.namespace == new.namespace)
        for whose, used, bound, setting in (
            ("the team's", of_team, self._settings.uploads_team_mib, "FOURNOS_UPLOADS_TEAM_MIB"),
            ("all teams'", sum(sizes.values()), self._settings.uploads_fleet_mib, "FOURNOS_UPLOADS_FLEET_MIB"),
        ):
            if used + size + OVERHEAD_BYTES > bound * 2**20:
                raise Refused(
                    f"it needs {(size + OVERHEAD_BYTES) / 2**20:.2f} MiB, and {whose} workdirs and Secrets already "
                    f"take {used / 2**20:.2f} of {bound} MiB; delete jobs that have ended, or have {setting} raised"
                )

    async def _missing(self, held: Record) -> list[int]:
        namespace, name = held.meta.key
        if not is_workdir(name):
            return [] if await self._hub.find(SECRETS, name, namespace) else [0]
        parts = await self._hub.list_metadata(CONFIG_MAPS, namespace, labels=f"{UPLOAD_LABEL}={name}")
        stored = {each["name"] for each in parts}
        return [index for index in range(held.part_count) if part_name(name, index) not in stored]

    async def _delete_parts(self, key: Key) -> None:
        if is_workdir(key.name):
            await self._hub.delete_all(CONFIG_MAPS, key.namespace, labels=f"{UPLOAD_LABEL}={key.name},!{RECORD_LABEL}")
        else:
            await self._hub.delete(SECRETS, key.name, key.namespace)


def _check_description(hold: Hold) -> None:
    if not is_workdir(hold.name):
        if hold.digests or hold.size > uploads.MAX_SECRET_BYTES:
            raise Refused(f"a Secret has no digests, and at most {uploads.MAX_SECRET_BYTES} bytes")
    elif len(hold.digests) != math.ceil(hold.size / PART_BYTES):
        raise Refused(f"a workdir has a digest for every {PART_BYTES} bytes")
    elif hold.name != uploads.workdir_name(hold.size, hold.digests):
        raise Refused(f"{hold.name} is not the name of this content")


def _checked_content(held: Record, part: Part) -> bytes:
    try:
        content = base64.b64decode(part.content, validate=True)
    except ValueError:
        raise Refused("the content is not in base64") from None
    fits = part.index < held.part_count and len(content) == min(PART_BYTES, held.size - part.index * PART_BYTES)
    if not fits or (held.digests and uploads.digest(content) != held.digests[part.index]):
        raise Refused(f"this is not part {part.index} of {part.name}")
    return content


def _config_map(key: Key, part: Part) -> Json:
    metadata = {"name": part_name(key.name, part.index), "namespace": key.namespace, "labels": {UPLOAD_LABEL: key.name}}
    return {"metadata": metadata, "immutable": True, "binaryData": {uploads.PART_KEY: part.content}}


def _secret(key: Key, content: bytes) -> Json:
    """The user chooses only its values and their keys. Its label lets it travel as any other Secret does."""
    try:
        variables = _VARIABLES.validate_json(content)
    except ValueError:  # Its text would quote a value.
        raise Refused("a Secret's content is a JSON object of environment variables") from None
    if KUBECONFIG_KEY in variables:
        raise Refused(f"a Secret with the key {KUBECONFIG_KEY} never leaves the hub")
    labels = {UPLOAD_LABEL: key.name, PROPAGATE_LABEL: "true"}
    metadata = {"name": key.name, "namespace": key.namespace, "labels": labels}
    return {"metadata": metadata, "type": "Opaque", "immutable": True, "stringData": variables}
