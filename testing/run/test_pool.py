"""A seeded state machine drives an engine's pool through the public interface."""

import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import qdp

LIMIT = 6 << 20
SIZES = {"qubits": st.sampled_from([1, 6, 12, 17, 18]), "count": st.integers(1, 3)}
HOLDERS = {
    "tensor": lambda states: states,
    "torch": lambda states: states.to_torch(),
    "capsule": lambda states: states.__dlpack__(),
}


def test_no_result_is_touched_and_the_books_balance(backend):
    class Pool(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.engine, self.held, self.made = (
                qdp.QdpEngine(backend=backend, cache_limit=LIMIT, threads=2),
                [],
                0,
            )

        @rule(**SIZES, holder=st.sampled_from(list(HOLDERS)), validate=st.booleans())
        def encode(self, qubits, count, holder, validate):
            self.made += 1
            index = self.made % 2**qubits
            states = self.engine.encode_batch([index] * count, qubits, "basis", validate=validate)
            self.held.append((HOLDERS[holder](states), index, states.nbytes))

        @rule(**SIZES)
        def fail(self, qubits, count):
            for arguments, kind in [
                (([-1] * count, qubits), qdp.InvalidInputError),
                (([0], 40), qdp.OutOfMemoryError),
            ][:count]:
                with np.testing.assert_raises(kind):
                    self.engine.encode_batch(*arguments, "basis")

        @rule(**SIZES)
        def abandon_a_stream(self, qubits, count):
            next(self.engine.stream([1] * 9, qubits, "basis", batch_size=count))

        @precondition(lambda self: self.held)
        @rule(place=st.integers(0, 99))
        def check_and_drop(self, place):
            holder, index, _ = self.held.pop(place % len(self.held))
            assert torch.from_dlpack(holder).nonzero()[:, 1].unique().tolist() == [index]

        @rule()
        def empty_cache(self):
            self.engine.empty_cache()
            assert self.engine.memory_stats().cached_bytes == 0

        @invariant()
        def the_books_balance(self):
            stats, sizes = self.engine.memory_stats(), [size for *_, size in self.held]
            assert sum(sizes) <= stats.in_use_bytes <= sum(max(2 * size, 512) for size in sizes)
            assert stats.cached_bytes <= LIMIT
            assert stats.peak_bytes >= stats.in_use_bytes

        def teardown(self):
            del self.engine
            while self.held:
                self.check_and_drop(0)

    run_state_machine_as_test(Pool, settings=settings(max_examples=25, stateful_step_count=40))


def test_the_memory_of_the_shared_engines_can_be_freed(backend, monkeypatch):
    monkeypatch.setattr("qdp._backend._forced", qdp.Backend(backend))
    x, method = np.ones((200, 10)), qdp.encodings.ZZFeatureMap()
    expected = qdp.fidelity_kernel(x, encoding_method=method)
    assert sum(engine.memory_stats()[1] for engine in qdp._run.engines.all_shared())
    qdp.empty_cache()
    assert not sum(engine.memory_stats()[1] for engine in qdp._run.engines.all_shared())
    assert np.array_equal(qdp.fidelity_kernel(x, encoding_method=method), expected)
