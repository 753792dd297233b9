"""The objects that a gang's pods share. None of them runs anything."""

import secrets
from importlib.resources import files

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fournos.api import ATTEMPT_LABEL
from fournos.backends.native import frameworks
from fournos.backends.native.gang import Gang
from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Json
from hearth.redaction import TOKEN_PREFIX


def namespace(name: str) -> Json:
    labels = {MANAGED_BY_LABEL: MANAGER, "pod-security.kubernetes.io/enforce": "baseline"}
    return {"metadata": {"name": name, "labels": labels}}


def config_map(gang: Gang) -> Json:
    data = {"barrier.py": files("fournos").joinpath("barrier.py").read_text(), "addresses": ",".join(gang.addresses)}
    if gang.run.framework.is_mpi:
        data |= {"hostfile": frameworks.hostfile(gang), "ssh": frameworks.patient_ssh(gang)}
    return {"metadata": gang.metadata(gang.name), "immutable": True, "data": data}


def copy_of(gang: Gang, original: Json) -> Json:
    """Of a Secret or ConfigMap on the hub: its content, and none of its labels, annotations or owners."""
    content = {field: original[field] for field in ("type", "data", "binaryData") if field in original}
    return {"metadata": gang.metadata(gang.copy_name(original["metadata"]["name"])), "immutable": True} | content


def service(gang: Gang) -> Json:
    # A pod that is not Ready has no name, even for itself. Only a pure MPI launcher is better off waiting for that.
    publish = gang.run.launcher_works or not gang.run.framework.is_mpi
    selector = {ATTEMPT_LABEL: gang.request.attempt_uid}
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": publish}
    return {"metadata": gang.metadata(gang.name), "spec": spec}


def secret(gang: Gang) -> Json:
    data = {"barrier-token": TOKEN_PREFIX + secrets.token_urlsafe(24)}
    if gang.run.framework.is_mpi:
        key = ec.generate_private_key(ec.SECP256R1())
        private = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        data |= {"ssh-privatekey": private.decode(), "ssh-publickey": public.decode() + "\n"}
    return {"metadata": gang.metadata(gang.name), "immutable": True, "stringData": data}
