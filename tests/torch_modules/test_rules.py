"""ATen's rules beside PyTorch: values, types and gradients."""

import pytest
from torch_modules.comparing import assert_alike
from torch_modules.expressions import ARRAYS, GROUPS, function_of, listed


@pytest.mark.parametrize("group", GROUPS)
def test_it_computes_what_pytorch_does(group):
    assert_alike(function_of(*listed(group)), *ARRAYS, labels=listed(group))
