"""The only private parts of PyTorch that qdp uses, since it has no public way to do these things.

The dispatcher takes longer than a small kernel, so a call leaves it out where that changes nothing. And
`torch.library.custom_op`, which would hide the step below autograd, wraps each call in ten times as much
Python as the call itself has.
"""

from contextlib import AbstractContextManager

import torch
from torch import Tensor

_Key = torch._C.DispatchKey
_USUAL_THREAD = (torch._C.DispatchKeySet(_Key.BackendSelect).add(_Key.ADInplaceOrView)).raw_repr()
_USUAL_TENSORS = {
    torch._C.DispatchKeySet(_Key.ADInplaceOrView).add(device).add(autograd).add(autocast).raw_repr()
    for device, autograd, autocast in [
        (_Key.CPU, _Key.AutogradCPU, _Key.AutocastCPU),
        (_Key.CUDA, _Key.AutogradCUDA, _Key.AutocastCUDA),
    ]
}


def is_unobserved(*tensors: Tensor | None) -> bool:
    """Whether no tracer, mode, transform or subclass would see an operator's call."""
    if (
        torch.overrides.has_torch_function(tensors)
        or torch._C._dispatch_tls_local_include_set().raw_repr() != _USUAL_THREAD
    ):
        return False
    for tensor in tensors:
        if tensor is not None and torch._C._dispatch_keys(tensor).raw_repr() not in _USUAL_TENSORS:
            return False
    return True


def is_transformed() -> bool:
    """Whether this is inside a transform of `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def functionalized() -> tuple[bool, bool]:
    """Inside `torch.func`: whether any of the transforms is `functionalize`, and whether all are."""
    kinds = [each.key().name == "Functionalize" for each in torch._C._functorch.get_interpreter_stack()]
    return any(kinds), all(kinds)


def has_saving_hooks() -> bool:
    """Whether something, such as `checkpoint`, takes the tensors that are saved for the backward pass."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def has_tangents() -> bool:
    """Whether a tensor may have a forward-mode derivative."""
    return torch.autograd.forward_ad._current_level >= 0


def with_outer_tangents() -> AbstractContextManager[None]:
    """PyTorch turns forward mode off inside a function's own rule for it, and an outer level would then get
    zeros."""
    guard: AbstractContextManager[None] = torch.autograd.forward_ad._set_fwd_grad_enabled(True)
    return guard


def below_autograd() -> AbstractContextManager[None]:
    """Inside an autograd kernel, this sends the same operator on to its device's kernel."""
    guard: AbstractContextManager[None] = torch._C._AutoDispatchBelowAutograd()
    return guard
