"""A real Prometheus that scrapes daemons and evaluates the chart's alerts."""

import shutil
from collections.abc import Sequence
from functools import partial

import yaml

from fournos.sandbox import programs
from fournos.sandbox.control_plane.manifests import chart
from fournos.sandbox.control_plane.readiness import answers
from fournos.sandbox.names import NAMESPACE
from fournos.sandbox.ports import LOOPBACK, free_port
from fournos.sandbox.sandbox import Sandbox

JOB = "fournos"
DASHBOARD = "dashboard.json"


async def start(sandbox: Sandbox, ports: Sequence[int], interval: str = "1s") -> str:
    """Scrape the daemons on these ports, and return Prometheus's URL. The dashboard is put beside the logs."""
    folder, address = sandbox.directory / "prometheus", f"{LOOPBACK}:{free_port()}"
    folder.mkdir()
    shutil.copy(chart() / "dashboards" / "fournos.json", sandbox.directory / DASHBOARD)
    # The chart and the Prometheus operator add the namespace in the same two places.
    rules = (chart() / "alerts" / "fournos.yaml").read_text()
    (folder / "alerts.yaml").write_text(rules.replace(f'job="{JOB}"', f'job="{JOB}", namespace="{NAMESPACE}"'))
    daemons = {"targets": [f"{LOOPBACK}:{port}" for port in ports], "labels": {"namespace": NAMESPACE}}
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": ["alerts.yaml"],
        "scrape_configs": [{"job_name": JOB, "static_configs": [daemons]}],
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    flags = [
        f"--config.file={folder}/config.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
        f"--web.external-url=http://{address}",
    ]
    process = sandbox.spawn("prometheus", [programs.ensure("prometheus"), *flags])
    await process.until(partial(answers, f"http://{address}/-/ready"))
    return f"http://{address}"
