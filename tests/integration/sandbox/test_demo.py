"""`fournos demo`, as a newcomer gets it: from a wheel, outside the checkout."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.integration.hub import ROOT

pytestmark = pytest.mark.slow


def test_the_demo_runs_from_a_wheel(tmp_path):
    home, picture = tmp_path / "venv", tmp_path / "demo.svg"
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True)
    venv.create(home, symlinks=True)
    install = ["--python", home / "bin/python", "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # Our dependencies are lent to it. Their own .pth files are not read, so the checkout stays out of its reach.
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    origin = subprocess.check_output([home / "bin/python", "-c", "import fournos; print(fournos.__file__)"], cwd=home)
    assert Path(origin.decode().strip()).is_relative_to(home)

    script = "from fournos.cli import rights; print(*rights.on_target('a'), *rights.of_chart('tekton', 'b'))"
    carried = subprocess.check_output([home / "bin/python", "-c", script], cwd=home, text=True)
    assert ("list, watch nodes" in carried, "get pipelines in b" in carried) == (True, True)

    command = [home / "bin/kubectl-fournos", "demo", "--svg", picture]
    demo = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    story = (
        "simulated.*finetune +Pending.*east +Suspect.*east +Quarantined.*finetune +Running +Running on cluster west"
        ".*finetune +Succeeded.*east +Recovering.*east +Quota +0 -> 8"
    )
    assert re.search(story, demo.stdout, re.DOTALL), demo.stdout
    measured = re.findall(r"^  ((?:cut|heal) to .*?) +\d+\.\d s$", demo.stdout, re.MULTILINE)
    assert measured == ["cut to suspect", "cut to quarantine", "cut to admission on west", "heal to healthy"]
    assert "\x1b" not in demo.stdout
    assert "Quarantined" in "".join(ElementTree.parse(picture).getroot().itertext())
    assert re.findall(r'https?://[^"]+', picture.read_text()) == ["http://www.w3.org/2000/svg"]


def test_a_gang_runs_again_without_its_dead_node():
    command = [sys.executable, "-m", "fournos", "demo", "--node"]
    demo = subprocess.run(command, capture_output=True, text=True, check=False)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    story = r"Attempt 1 .*worker on (east-\d).*Node lost +\1.*Attempt 2 +launcher on (\S+), worker on (\S+).*to running"
    told = re.search(story, demo.stdout, re.DOTALL)
    assert told, demo.stdout
    assert sorted(told.groups()) == ["east-0", "east-1", "east-2"]


def test_a_gang_runs_again_without_its_bad_gpu():
    demo = subprocess.run(
        [sys.executable, "-m", "fournos", "demo", "--gpu"], capture_output=True, text=True, check=False
    )

    assert demo.returncode == 0, demo.stdout + demo.stderr
    story = r"Attempt 1 .*worker on (east-\d).*Attempt 2 .*hardware failed .*worker-0, node \1.*ECC.*was restarted"
    assert re.search(story, " ".join(demo.stdout.split())), demo.stdout
