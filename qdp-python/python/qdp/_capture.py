"""Tells the core when a CUDA graph is being captured, since reusing memory would invalidate the capture.

Neither the driver nor PyTorch announces captures, so the methods that begin and end PyTorch's are wrapped.
The one wait for all streams that a capture survives is that of freeing memory. It cannot take the place of
the core's fence, since it stops every other thread's launches until the GPU is idle.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from qdp._extension import native
from qdp._os import lock_across_forks

_lock = lock_across_forks()
_watching = False


@contextlib.contextmanager
def graph_capture() -> Iterator[None]:
    """Put this around a CUDA graph capture that is not PyTorch's, if an engine is in use meanwhile."""
    guard = native.CaptureGuard()
    try:
        yield
    finally:
        guard.end()


def _wrap(graph_class: Any) -> None:
    begin, end = graph_class.capture_begin, graph_class.capture_end

    @functools.wraps(begin)
    def capture_begin(graph: Any, *arguments: Any, **options: Any) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(graph_capture())
            begin(graph, *arguments, **options)
            graph._qdp_capture = stack.pop_all()

    @functools.wraps(end)
    def capture_end(graph: Any) -> None:
        with vars(graph).pop("_qdp_capture", contextlib.nullcontext()):
            end(graph)

    graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end


def watch_pytorch() -> None:
    """Starts to watch once PyTorch has been imported. Every way into and out of a CUDA engine calls it."""
    global _watching
    if not _watching and (graph_class := getattr(sys.modules.get("torch.cuda"), "CUDAGraph", None)):
        with _lock:
            if not _watching:
                _wrap(graph_class)
                _watching = True
