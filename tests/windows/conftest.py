from collections.abc import Iterator

import pytest

from windows.paths import BUILD
from windows.wine import Wine, installed


@pytest.fixture(scope="session")
def wine() -> Iterator[Wine]:
    with installed(BUILD) as session:
        yield session
