"""A loader as a PyTorch data set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

if TYPE_CHECKING:
    from qdp._loader.loader import QuantumDataLoader


class TorchDataset(IterableDataset[Any]):
    """Yields whole batches, so give it to `DataLoader` with `batch_size=None`."""

    def __init__(self, loader: QuantumDataLoader) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        for batch in self.loader._iterate(*((worker.id, worker.num_workers) if worker else (0, 1))):
            states, labels = batch if isinstance(batch, tuple) else (batch, None)
            tensor = states.to_torch()
            if worker and tensor.is_cuda:  # PyTorch can send only its own GPU memory to another process.
                tensor = tensor.clone()
            if labels is None:
                yield tensor
            elif labels.dtype.kind in "biufc":
                yield tensor, torch.from_numpy(labels.copy()).to(tensor.device, non_blocking=True)
            else:
                yield tensor, labels.tolist()
