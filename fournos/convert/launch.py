"""A job from an image and a command, for someone who has no manifest."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from fournos.api import Framework, Notify
from fournos.convert import pods, pytorch
from fournos.convert.source import ConversionError, manifest, stated
from fournos.convert.sweeps import split_assignment
from hearth.objects import OBJECT_NAME, Json

_GPUS = re.compile(r"([a-z0-9]*[a-z][a-z0-9]*(?:,[a-z0-9]+)*)(?::([1-9][0-9]{0,3}))?")
_CPUS = re.compile(r"[0-9]+(\.[0-9]+|m)?")
_MEMORY = re.compile(r"[0-9]+(\.[0-9]+)?[MGT]i?")
_VOLUME = re.compile(rf"(?P<claim>{OBJECT_NAME.pattern}):/+(?P<path>[^:]+)(?::(?P<mode>ro|rw))?")
# They travel as annotations of the pods, which may have 256 KiB in all.
MAX_FILE_BYTES = 128 * 2**10
FILES_PATH = "/files"
# In the program's own container, or what it installs would be lost. The setup is in the background so that the trap
# fires: a container's first process takes no SIGTERM without one. A user whom the image does not know has no home for
# pip to install into.
_AFTER_SETUP = """\
[ -w "$HOME" ] || export HOME=/tmp
export PATH="$PATH:$HOME/.local/bin"
trap 'exit 143' TERM
sh -ec "$1" &
wait $! || { code=$?; echo "The setup failed with exit code $code" >&2; exit $code; }
shift
exec "$@"
"""
# For each GPU. A pod that requests nothing is the first to be evicted, and even small GPU machines have this much.
_DEFAULT_CPUS, _DEFAULT_MEMORY_GIB = 1, 4


@dataclass(frozen=True)
class LaunchOptions:
    image: str
    command: Sequence[str] = ()
    # Of each node: `h100:8`, or `h100,a100:8` for either.
    gpus: str | None = None
    nodes: int = 1
    cpus: str | None = None
    memory: str | None = None
    env: Sequence[str] = ()
    name: str | None = None
    cluster: str | None = None
    priority: str | None = None
    owner: str | None = None
    restarts: int | None = None
    lease: timedelta | None = None
    # The content of each, by its name.
    files: Mapping[str, bytes] = field(default_factory=dict)
    retries: int | None = None
    hang_timeout: timedelta | None = None
    time: timedelta | None = None
    grace: timedelta | None = None
    # Each is `CLAIM:/path`, or `CLAIM:/path:ro`.
    volumes: Sequence[str] = ()
    # Each is one kind of news, or several with commas.
    notify: Sequence[str] = ()
    # A shell command.
    setup: str | None = None

    def to_job(self) -> Json:
        try:
            env = dict(map(split_assignment, self.env))
        except ConversionError as error:
            raise ConversionError(f"--env: {error}") from None
        hardware = self._hardware()
        gpus_per_node = hardware["gpuCount"] // self.nodes if hardware else 0
        containers = [self._container(env, gpus_per_node)]
        template = {"spec": stated(containers=containers, terminationGracePeriodSeconds=_seconds(self.grace))}
        if self.files:
            template = self._with_files(template)
        if self.volumes:
            self._mount_claims(template["spec"])
        run = stated(
            framework=Framework.TORCH.value,
            setPythonPath=False,
            waitForWorkers=self.nodes > 1 or None,
            backoffLimit=self.retries,
            disruptionLimit=self.restarts,
            hangTimeoutSeconds=_seconds(self.hang_timeout),
            activeDeadlineSeconds=_seconds(self.time),
            launcher={"template": template},
            workers={"replicas": self.nodes - 1, "template": template} if self.nodes > 1 else None,
        )
        spec = stated(
            owner=self.owner,
            priority=self.priority,
            cluster=self.cluster,
            exclusive=False if self.cluster else None,
            hardware=hardware,
            env=env or None,
            notify=self._notify() or None,
            failover=self._failover(),
            run=run,
        )
        return manifest({"name": self.name} if self.name else {"generateName": f"{self._stem()}-"}, spec)

    def _failover(self) -> Json | None:
        if not self.restarts:
            if self.lease:
                raise ConversionError("--lease applies only to a job that restarts; add --restarts N")
            return None
        return stated(policy="Always", maxRedirects=self.restarts, lostAfterSeconds=_seconds(self.lease))

    def _container(self, env: dict[str, str], gpus: int) -> Json:
        if not re.fullmatch(r"\S+", self.image):
            raise ConversionError("--image takes the name of an image, such as registry.example/train:1")
        shares = max(gpus, 1)
        requests = {
            "cpu": self.cpus or str(shares * _DEFAULT_CPUS),
            "memory": self.memory or f"{shares * _DEFAULT_MEMORY_GIB}Gi",
        }
        if self.cpus is not None and not _CPUS.fullmatch(self.cpus):
            raise ConversionError(f"--cpus takes a number such as 8 or 500m, not {self.cpus!r}")
        if self.memory is not None and not _MEMORY.fullmatch(self.memory):
            raise ConversionError(f"--memory takes a number with a unit, such as 64Gi, not {self.memory!r}")
        container = stated(
            name="main",
            image=self.image,
            # The kubelet would turn $$ into $. It still fills in $(NAME), which a sweep's command needs.
            command=[word.replace("$$", "$$$$") for word in self._command()] or None,
            resources={"requests": requests},
        )
        defaults = {"PYTHONUNBUFFERED": "1"} | (pytorch.rendezvous_variables(self.nodes) if self.nodes > 1 else {})
        pods.set_variables(container, {name: value for name, value in defaults.items() if name not in env})
        return container

    def _command(self) -> Sequence[str]:
        if not self.setup:
            return self.command
        if not self.command:
            raise ConversionError("--setup runs before a command; add one after --")
        return ["sh", "-c", _AFTER_SETUP, "fournos", self.setup.replace("\r\n", "\n"), *self.command]

    def _with_files(self, template: Json) -> Json:
        """The files are part of the template, so they need no upload."""
        if sum(map(len, self.files.values())) > MAX_FILE_BYTES:
            raise ConversionError(f"--file takes {MAX_FILE_BYTES // 2**10} KiB in all; for more, use --workdir")
        notes, items = {}, []
        for index, (name, content) in enumerate(self.files.items()):
            key = f"fournos.dev/file-{index}"
            try:
                notes[key] = content.decode("utf-8-sig").replace("\r\n", "\n")
            except UnicodeDecodeError:
                raise ConversionError(f"--file takes only UTF-8 text, which {name} is not") from None
            items.append({"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}})
        spec = template["spec"]
        spec["volumes"] = [{"name": "files", "downwardAPI": {"items": items, "defaultMode": 0o555}}]
        spec["containers"][0]["volumeMounts"] = [{"name": "files", "mountPath": FILES_PATH}]
        return template | {"metadata": {"annotations": notes}}

    def _mount_claims(self, pod: Json) -> None:
        mounts = pod["containers"][0].setdefault("volumeMounts", [])
        # One volume for each claim: a kubelet never starts a pod that has the same claim in two.
        names: dict[str, str] = {}
        for option in self.volumes:
            if not (asked := _VOLUME.fullmatch(option)):
                raise ConversionError(
                    f"--volume takes a volume claim and a path, as in datasets:/data:ro, not {option!r}"
                )
            path = posixpath.normpath(f"/{asked['path']}")
            if path in ("/", *(each["mountPath"] for each in mounts)):
                raise ConversionError(f"--volume {option}: {path} is taken; choose another path")
            mount = {"name": names.setdefault(asked["claim"], f"volume-{len(names)}"), "mountPath": path}
            mounts.append(mount | stated(readOnly=asked["mode"] == "ro" or None))
        claims = [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for claim, name in names.items()]
        pod["volumes"] = [*pod.get("volumes", ()), *claims]

    def _notify(self) -> list[str]:
        words = [word.strip() for each in self.notify for word in each.split(",")]
        if unknown := [word for word in words if word.capitalize() not in list(Notify)]:
            raise ConversionError(f"--notify takes any of {','.join(Notify).lower()}, not {unknown[0]!r}")
        return list(dict.fromkeys(map(str.capitalize, words)))

    def _hardware(self) -> Json | None:
        if self.gpus is None:
            return None
        if not (asked := _GPUS.fullmatch(self.gpus.lower())):
            raise ConversionError(f"--gpus takes a type and a number for each node, such as h100:8, not {self.gpus!r}")
        types = asked[1].split(",")
        chosen: Json = {"gpuTypes": types} if len(types) > 1 else {"gpuType": types[0]}
        return chosen | {"gpuCount": int(asked[2] or 1) * self.nodes}

    def _stem(self) -> str:
        """The script's name, or else the image's."""
        scripts = (word.rpartition(".")[0] for word in self.command if re.fullmatch(r"[^-\s]\S*\.(py|sh)", word))
        name = next(scripts, self.image).rpartition("/")[2]
        return "-".join(re.findall(r"[a-z0-9]+", re.split("[:@]", name)[0].lower()))[:30].rstrip("-") or "job"


def _seconds(length: timedelta | None) -> int | None:
    return int(length.total_seconds()) if length else None
