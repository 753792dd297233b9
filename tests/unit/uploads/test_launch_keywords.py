"""`Client.launch` takes what the command does."""

import inspect
from datetime import timedelta

import pytest

from fournos.cli.jobs import commands
from fournos.client import Client
from fournos.sdk.failure import CommandError
from fournos.sdk.launch_keywords import LaunchKeywords, prepare
from fournos.sdk.options import HubOptions


def test_every_flag_has_its_keyword():
    keywords = {*LaunchKeywords.__annotations__, *inspect.signature(Client.launch_sweep).parameters}
    flags = set(inspect.signature(inspect.unwrap(commands.launch)).parameters)
    about_the_command = {*HubOptions.__annotations__, "wait", "timeout", "output"}
    assert {flag for flag in flags - about_the_command if not {flag, f"{flag}s"} & keywords} == {"sweep"}


def test_python_values(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    options = {
        "cpus": 0.5,
        "secrets": "TOKEN",
        "notify": ["end"],
        "time": timedelta(hours=1),
        "grace": "2m",
        "name": None,
    }
    job, [secret] = prepare("a", "python 'my train.py'", options, pytest.fail)
    run = job["spec"]["run"]
    pod = run["launcher"]["template"]["spec"]
    assert (run["activeDeadlineSeconds"], pod["terminationGracePeriodSeconds"]) == (3600, 120)
    assert pod["containers"][0]["command"] == ["python", "my train.py"]
    assert secret.parts == (b'{"TOKEN": "hunter2"}',)
    assert "hunter2" not in repr((job, secret))


@pytest.mark.parametrize(
    ("options", "error"), [({"time": 60}, CommandError), ({"nodes": 0}, CommandError), ({"gpu": "h100"}, TypeError)]
)
def test_wrong_values(options, error):
    with pytest.raises(error, match=next(iter(options))):
        prepare("a", (), options, pytest.fail)
