"""A simulated API server: merge patches, resourceVersions, finalizers, and the graceful deletion of pods."""

import re
from collections import defaultdict

from hearth.kube.errors import AlreadyExists, Conflict, NotFound
from hearth.objects import dig


class ApiServer:
    """Objects go by their resource's plural and their name. One that is stored is never changed in place."""

    def __init__(self, name, clock):
        self.name, self.clock = name, clock
        self.reachable = True
        # The plurals that the daemon has no rights to.
        self.forbidden = set()
        # (plural, type of change, object). An object's resourceVersion is its place here, from 1.
        self.changes = []
        self.listeners = defaultdict(list)
        # By plural: a function of the old object and the new one, which may raise.
        self.webhooks = {}
        # By pod: its lines with their timestamps, and how long its kubelet takes to answer.
        self.logs, self.log_delays = defaultdict(list), {}
        self._objects = defaultdict(dict)

    def find(self, plural, name):
        return self._objects[plural].get(name)

    def get(self, plural, name):
        if obj := self.find(plural, name):
            return obj
        raise NotFound(f'{plural} "{name}" not found')

    def list(self, plural):
        return list(self._objects[plural].values())

    def create(self, plural, body):
        name = body["metadata"]["name"]
        if self.find(plural, name):
            raise AlreadyExists(f'{plural} "{name}" already exists')
        own = {"uid": f"{self.name}-{len(self.changes)}", "generation": 1, "creationTimestamp": self.clock.stamp()}
        new = merged(body, {"metadata": own})
        self._admit(plural, None, new)
        return self._store(plural, "ADDED", new)

    def patch(self, plural, name, patch):
        old = self.get(plural, name)
        for field in ("uid", "resourceVersion"):
            if dig(patch, "metadata", field) not in (None, old["metadata"][field]):
                raise Conflict(f'{plural} "{name}" has another {field}')
        new = merged(old, patch)
        if new == old:
            return old
        self._admit(plural, old, new)
        if new.get("spec") != old.get("spec"):
            new = merged(new, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        meta = new["metadata"]
        is_gone = meta.get("deletionGracePeriodSeconds") == 0 and not meta.get("finalizers")
        if is_gone and plural == "pods":
            self._store(plural, "MODIFIED", new)  # A pod is marked first, and then removed.
        return self._store(plural, "DELETED" if is_gone else "MODIFIED", new)

    def delete(self, plural, name, uid=None, grace=None):
        obj = self.get(plural, name)
        if not dig(obj, "spec", "nodeName") or dig(obj, "status", "phase") in ("Succeeded", "Failed"):
            grace = 0  # No kubelet has anything to stop.
        elif grace is None:
            grace = obj["spec"].get("terminationGracePeriodSeconds", 30)
        marks = {"deletionTimestamp": self.clock.stamp(grace), "deletionGracePeriodSeconds": grace}
        is_sooner = grace < obj["metadata"].get("deletionGracePeriodSeconds", grace + 1)
        return self.patch(plural, name, {"metadata": (marks if is_sooner else {}) | ({"uid": uid} if uid else {})})

    def _admit(self, plural, old, new):
        if plural in self.webhooks:
            self.webhooks[plural](old, new)

    def _store(self, plural, change, obj):
        obj = merged(obj, {"metadata": {"resourceVersion": str(len(self.changes) + 1)}})
        name = obj["metadata"]["name"]
        old, self._objects[plural][name] = self.find(plural, name), obj
        if change == "DELETED":
            del self._objects[plural][name]
        self.changes.append((plural, change, obj))
        for listener in list(self.listeners[plural]):
            listener(old, None if change == "DELETED" else obj)
        return obj


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    both = old | {key: merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if value is not None}


def is_selected(obj, query):
    """By label and by field, with = and != only."""

    def holds(selector, value_of):
        terms = re.findall(r"([^,!=]+)(!?)=([^,]*)", query.get(selector, ""))
        return all(((value_of(key) or "") == value) != bool(negated) for key, negated, value in terms)

    by_label = holds("labelSelector", lambda key: dig(obj, "metadata", "labels", key))
    return by_label and holds("fieldSelector", lambda key: dig(obj, *key.split(".")))


def with_condition(obj, kind, status, reason, now, message=""):
    """The object's conditions, with this one among them."""
    others = [each for each in dig(obj, "status", "conditions") or () if each["type"] != kind]
    new = {"type": kind, "status": str(status), "reason": reason, "message": message, "lastTransitionTime": now}
    return [*others, new]
