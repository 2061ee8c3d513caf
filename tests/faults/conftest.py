import os

import pytest


@pytest.fixture
def times():
    """The first number, or with NETSHARP_THOROUGH=1 the second."""
    return lambda brief, thorough: thorough if os.environ.get("NETSHARP_THOROUGH") == "1" else brief
