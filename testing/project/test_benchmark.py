"""The benchmark's check of its contenders."""

import math

import pytest
import torch

from benchmark.peers import pytorch
from benchmark.verify import checker


@pytest.mark.parametrize("compiled", [False, True])
def test_exact_states_count_only_in_the_precision_that_was_asked_for(compiled):
    rows = torch.tensor([[1], [6]])
    states = pytorch.encoder("basis", 3, torch.empty(0, dtype=torch.float64), compiled)(rows)
    error = checker("basis", rows, 3, "cpu", torch.complex128)
    assert error(states) < 1e-15
    assert error(states.to(torch.complex64)) == math.inf
