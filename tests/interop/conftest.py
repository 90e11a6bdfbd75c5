from collections.abc import Iterator

import pytest

from support import Server, example


@pytest.fixture
def quickstart() -> Iterator[Server]:
    """A fresh one for each test, so every budget is full."""
    with example("quickstart") as server:
        yield server
