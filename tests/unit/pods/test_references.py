import pytest

from fournos.api import AvoidedCluster, Cause, NextAction
from fournos.core.decide import decide
from fournos.core.observation import Failure
from fournos.core.pods.references import CLAIM, CONFIG_MAP, SECRET, Reference, references, renamed, why_it_stays
from tests.unit.snapshots import ago, cases, launched

TRAVELS = {"fournos.dev/propagate": "true"}


def volume(**source):
    return {"volumes": [{"name": "v"} | source]}


def variable(field="containers", **source):
    return {field: [{"name": "c", "env": [{"name": "V", "valueFrom": source}]}]}


USES = {
    "a Secret volume": (volume(secret={"secretName": "x"}), SECRET, True),
    "an optional one": (volume(secret={"secretName": "x", "optional": True}), SECRET, False),
    "a ConfigMap volume": (volume(configMap={"name": "x"}), CONFIG_MAP, True),
    "a projected Secret": (volume(projected={"sources": [{"secret": {"name": "x"}}]}), SECRET, True),
    "a projected ConfigMap": (volume(projected={"sources": [{"configMap": {"name": "x"}}]}), CONFIG_MAP, True),
    "a driver's Secret": (volume(csi={"nodePublishSecretRef": {"name": "x"}}), SECRET, True),
    "a claim": (volume(persistentVolumeClaim={"claimName": "x"}), CLAIM, True),
    "a variable": (variable(secretKeyRef={"name": "x"}), SECRET, True),
    "an init container's": (variable("initContainers", configMapKeyRef={"name": "x"}), CONFIG_MAP, True),
    "envFrom a Secret": ({"containers": [{"envFrom": [{"secretRef": {"name": "x"}}]}]}, SECRET, True),
    "envFrom a ConfigMap": ({"containers": [{"envFrom": [{"configMapRef": {"name": "x"}}]}]}, CONFIG_MAP, True),
    "a pull secret": ({"imagePullSecrets": [{"name": "x"}]}, SECRET, False),
    "optional in only one place": (
        volume(secret={"secretName": "x"}) | variable(secretKeyRef={"name": "x", "optional": True}),
        SECRET,
        True,
    ),
    "one that a mount will create": (
        volume(csi={"driver": "secrets-store.csi.k8s.io"}) | variable(secretKeyRef={"name": "x"}),
        SECRET,
        False,
    ),
}


@pytest.mark.parametrize(("spec", "kind", "is_needed"), USES.values(), ids=USES)
def test_a_name_is_found_and_can_be_changed(spec, kind, is_needed):
    template = {"spec": spec}
    changed = renamed(template, {Reference(kind, "x"): "copy"})
    assert references(template) == {Reference(kind, "x"): is_needed}
    assert references(changed) == {Reference(kind, "copy"): is_needed}


@pytest.mark.parametrize("name", ["", "..", "../secrets", 7, None, ["x"]], ids=repr)
def test_what_is_no_name_is_never_looked_up(name):
    assert references({"spec": volume(configMap={"name": name}) | {"containers": "x", "imagePullSecrets": [1]}}) == {}


SECRETS = {
    "labelled": (TRAVELS, {}, False, None),
    "labelled in capitals": ({"fournos.dev/propagate": "True"}, {}, False, None),
    "unlabelled": ({}, {}, False, "lacks the label"),
    "labelled false": ({"fournos.dev/propagate": "false"}, {}, False, "lacks the label"),
    "a kubeconfig by its name": (TRAVELS, {}, True, "kubeconfig"),
    "by its label": (TRAVELS | {"fournos.dev/cluster-kubeconfig": "false"}, {}, False, "kubeconfig"),
    "by its key": (TRAVELS, {"data": {"kubeconfig": ""}}, False, "kubeconfig"),
    "a pipeline's copy": (TRAVELS | {"app.kubernetes.io/managed-by": "fournos"}, {}, False, "pipeline"),
    "a ServiceAccount's token": (TRAVELS, {"type": "kubernetes.io/service-account-token"}, False, "token"),
}


@pytest.mark.parametrize(("labels", "content", "named", "expected"), SECRETS.values(), ids=SECRETS)
def test_which_secrets_stay_on_the_hub(labels, content, named, expected):
    metadata = {"name": "x", "uid": "u", "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    reason = why_it_stays(SECRET, {"metadata": metadata | {"labels": labels}} | content, named)
    assert expected in reason if expected else reason is None


@pytest.mark.parametrize(("tries", "pause"), cases(first=(0, 5), third=(2, 20), at_most=(50, 640)))
def test_a_cluster_that_lacks_something_is_left_at_once_for_a_growing_time(tries, pause):
    before = {"avoided_clusters": (AvoidedCluster("east", Cause.MOUNT, "", ago(1), tries),)} if tries else {}
    refusal = {"refusal": Failure(Cause.MOUNT, "lacks Secret x")}
    status = decide(launched(attempt={"launched_at": None}, status=before, observed=refusal)).status
    assert (status.attempt.ending, status.avoided_clusters[0].until) == (NextAction.REQUEUE, ago(-pause))
