"""How a manifest gets the variables of `submit --secret`."""

import pytest

from fournos.api.uploads import named_in
from fournos.sdk.failure import CommandError
from fournos.sdk.launch import secret_uploads
from fournos.sdk.launch_keywords import prepare

[SECRET] = secret_uploads({"TOKEN": "hunter2"})
VARIABLE = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": SECRET.name, "key": "TOKEN"}}}


def job(own, first=(), **spec):
    role = {"template": {"spec": {"containers": [{"name": "proxy"}, {"name": "train", "env": [*first, *own]}]}}}
    return {"spec": {"run": {"mainContainer": "train", "launcher": role, "workers": role}} | spec}


def test_each_main_container_gets_the_variable_before_its_own():
    own = [{"name": "HEADER", "value": "Bearer $(TOKEN)"}]
    assert SECRET.attach(job(own)) == job(own, first=[VARIABLE])


def test_a_launched_job_keeps_its_secret_until_another_is_given():
    launched, [secret] = prepare("image", "true", {"secrets": {"TOKEN": "hunter2"}}, pytest.fail)
    assert secret.attach(launched) == launched
    assert named_in(SECRET.attach(launched)) == {SECRET.name}


@pytest.mark.parametrize(
    ("document", "says"),
    [
        (job([{"name": "TOKEN", "value": "x"}]), "both set TOKEN"),
        (job([], env={"TOKEN": "x"}), "both set TOKEN"),
        ({"spec": {"lockOnly": True}}, "has none"),
        ({"spec": {"run": {"launcher": {"template": {"spec": {"containers": 1}}}}}}, "has none"),
    ],
)
def test_jobs_that_cannot_take_it(document, says):
    with pytest.raises(CommandError, match=says):
        SECRET.attach(document)
