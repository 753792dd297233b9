import pytest

from tests.integration.hub import CALM


@pytest.fixture
def settings():
    return CALM
