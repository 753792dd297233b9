import pytest

from fournos.core.pod_status import needs_delete


def terminating(grace, *finalizers):
    return {"deletionTimestamp": "2026-01-01T12:00:00Z", "deletionGracePeriodSeconds": grace, "finalizers": finalizers}


@pytest.mark.parametrize(
    ("meta", "grace", "needed"),
    [
        ({}, None, True),
        (terminating(30), None, False),
        (terminating(30), 1, True),
        (terminating(1), 1, False),
        (terminating(0), None, True),
        (terminating(0, "example.com/hold"), 1, False),
    ],
)
def test_a_delete_is_repeated_only_when_that_helps(meta, grace, needed):
    assert needs_delete({"metadata": meta}, grace) is needed
