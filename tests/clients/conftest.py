import pytest
from stage import Stage


@pytest.fixture(scope="session")
def stage():
    with Stage() as stage:
        stage.start()
        yield stage
