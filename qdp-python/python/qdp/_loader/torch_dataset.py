"""A loader as a PyTorch data set.

A `DataLoader`'s workers have copies of the loader, and fetch batches that nobody may ever take. Only the
process that iterates can tell when a pass begins and how far it gets, and PyTorch has no hook for either. So
`DataLoader.__iter__` is wrapped, which changes nothing for a data set that holds no loader of ours.
"""

from __future__ import annotations

import functools
import multiprocessing
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from qdp._errors import InvalidInputError
from qdp._loader.labels import beside

#: How far inside other data sets ours are looked for.
_MAX_NESTING = 4


class TorchDataset(IterableDataset[Any]):
    """Yields whole batches, so give it to `DataLoader` with `batch_size=None`."""

    #: The seed, the epoch and the first batch of the workers' pass, in memory that they share with their
    #: parent.
    _plan: Any = None

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def _share(self, worker: int, workers: int) -> Iterator[Any]:
        """Workers take turns at the batches, which keeps their order."""
        loader, epochs = self.loader, self.loader._epochs
        if self._plan is None and loader._shuffle and not epochs.is_set:
            raise InvalidInputError(
                "these workers cannot tell one pass from the next, and would repeat its order; call "
                "set_epoch on the loader before each pass"
            )
        seed, epoch, start = self._plan or (loader._seed, epochs.epoch, epochs.start)
        batches: Iterator[Any] = loader._made(seed, epoch, range(start + worker, len(loader), workers))
        return batches

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        for batch in self._share(worker.id, worker.num_workers) if worker else self.loader:
            states, labels = batch if isinstance(batch, tuple) else (batch, None)
            tensor = states if isinstance(states, torch.Tensor) else states.to_torch()
            if worker and tensor.is_cuda:  # PyTorch can send only its own GPU memory to another process.
                tensor = tensor.clone()
            if labels is None:
                yield tensor
            else:
                labels = beside(tensor, labels)
                yield tensor, labels if isinstance(labels, torch.Tensor) else labels.tolist()


def _ours(dataset: Any, depth: int = 0) -> list[TorchDataset]:
    """Our data sets in this one: itself, or those that it wraps or chains."""
    if isinstance(dataset, TorchDataset):
        return [dataset]
    if isinstance(dataset, list | tuple) and dataset and isinstance(dataset[0], IterableDataset):
        inside = dataset
    else:
        inside = [*getattr(dataset, "__dict__", {}).values()] if isinstance(dataset, IterableDataset) else []
    return [found for each in inside for found in _ours(each, depth + 1)] if depth < _MAX_NESTING else []


def _counted(
    outer: DataLoader[Any], batches: Iterator[Any], passes: list[tuple[Any, Any]], plans: list[Any]
) -> Iterator[Any]:
    """Its first item is none of the batches. `plans` must live as long as the workers."""
    try:
        yield None
        is_outdated = any(epochs.is_outdated(current) for epochs, current in passes)
        for batch in () if is_outdated else batches:
            for epochs, current in passes:
                epochs.advance(current)
            yield batch
    except BaseException:
        for epochs, current in passes:
            epochs.abandon(current)
        raise
    del batches
    for epochs, current in passes:
        epochs.abandon(current) if is_outdated else epochs.finish(current)
    if is_outdated:
        yield from outer


def _announce(datasets: list[TorchDataset], epoch: int) -> None:
    for dataset in datasets:
        dataset.loader.sampler.set_epoch(epoch)


def _unknown_place(outer: DataLoader[Any], dataset: TorchDataset) -> str:
    """Why the number of batches that have been taken does not tell which those are, if it does not."""
    if outer.num_workers > 1 and not outer.in_order:
        return "in_order=False"
    if outer.batch_size not in (None, 1):
        return "a batch_size of its own"
    return "" if outer.dataset is dataset else "another data set around the loader's"


_iterate = DataLoader.__iter__


@functools.wraps(_iterate)
def _iterate_and_count(outer: DataLoader[Any]) -> Any:
    datasets = [*{id(each): each for each in _ours(outer.dataset)}.values()]
    if datasets:  # Lightning tells only a sampler which epoch it is in.
        vars(outer.sampler).setdefault("set_epoch", functools.partial(_announce, datasets))
    if not (datasets and outer.num_workers):
        return _iterate(outer)
    plans = [multiprocessing.RawArray("Q", 3) for _ in datasets]
    if outer.persistent_workers:
        plans = vars(outer).setdefault("_qdp_plans", plans)
    passes = [(dataset.loader._epochs, dataset.loader._begin()) for dataset in datasets]
    for dataset, plan, (_, current) in zip(datasets, plans, passes, strict=True):
        current.unknown_place = _unknown_place(outer, dataset)
        plan[:], dataset._plan = [dataset.loader._seed, current.epoch, current.start], plan
    try:
        batches = _counted(outer, _iterate(outer), passes, plans)
    finally:
        for dataset in datasets:
            del dataset._plan
    next(batches)
    return batches


DataLoader.__iter__ = _iterate_and_count  # type: ignore[method-assign]
