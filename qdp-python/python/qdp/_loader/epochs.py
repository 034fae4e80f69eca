"""Which epoch a pass over a loader is, where it starts, and when it counts."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import NamedTuple


class Place(NamedTuple):
    """What a checkpoint keeps of the epochs."""

    epoch: int
    batch: int
    #: The trainer's own number for the epoch, if it has told us.
    announced: int | None = None


@dataclass(eq=False)
class Pass:
    epoch: int
    start: int
    length: int
    #: Only its last batch counts it, so that a rank which takes a few batches on its own stays with the
    #: others.
    is_sharded: bool = False
    is_shuffled: bool = False
    taken: int = 0
    announced: int | None = None
    is_counted: bool = False
    is_open: bool = True
    #: The trainer announced an epoch after this pass was made, and before it began.
    is_early: bool = False
    has_warned: bool = False

    @property
    def place(self) -> Place:
        return Place(self.epoch, min(self.start + self.taken, self.length), self.announced)


class Epochs:
    """`epoch` and `start` are where the next pass begins. They move on when a pass counts."""

    def __init__(self, epoch: int = 0, start: int = 0, is_set: bool = False) -> None:
        self.epoch, self.start, self.is_set = epoch, start, is_set
        self._announced: int | None = None
        self._start_is_end = False
        #: The open passes and the last closed one, oldest first.
        self._passes: list[Pass] = []

    @property
    def place(self) -> Place:
        """That of the newest pass, unless it has ended or was a peek."""
        return self._passes[-1].place if self._passes else Place(self.epoch, self.start, self._announced)

    def remember(self, place: Place) -> None:
        """Has checkpoints show the place of a pass that is gone."""
        if place[:2] != (self.epoch, self.start):
            self._passes = [
                Pass(place.epoch, place.batch, place.batch, announced=place.announced, is_open=False)
            ]

    def resume(self, place: Place, is_set: bool, length: int) -> None:
        (self.epoch, self.start, self._announced), self.is_set = place, is_set
        self._start_is_end, self._passes = place.batch == length, []

    def choose(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.start = 0
        self.epoch, self.is_set = epoch, True
        self._passes = [each for each in self._passes if each.epoch == epoch]

    def announce(self, epoch: int) -> None:
        """A trainer says that its own epoch of this number begins.

        Lightning takes exactly `len(loader)` batches, so its checkpoints hold a pass that it never saw end,
        and it may resume without them. Either way it would otherwise lose an epoch or repeat an order.
        """
        if self.start and (self._start_is_end or (self._announced is not None and epoch > self._announced)):
            self._move_on()
        if not (self.start or self.is_set):
            self.epoch = max(self.epoch, epoch)
        self._announced = epoch
        for each in self._passes:
            each.is_early = not each.taken

    def _move_on(self) -> None:
        self.epoch, self.start = self.epoch + (not self.is_set), 0

    def begin(self, length: int, is_sharded: bool, is_shuffled: bool) -> Pass:
        for each in self._passes:
            self._warn_if_cut_short(each)
        new = Pass(self.epoch, self.start, length, is_sharded, is_shuffled, announced=self._announced)
        self._passes = [*(each for each in self._passes[:-1] if each.is_open), *self._passes[-1:], new]
        return new

    def is_outdated(self, current: Pass) -> bool:
        """Whether a pass that is about to begin should have been another."""
        was_chosen = self.is_set and self._announced is not None and current not in self._passes
        return (current.is_early or was_chosen) and (current.epoch, current.start) != (self.epoch, self.start)

    def _count(self, current: Pass) -> None:
        if (
            not current.is_counted
            and current in self._passes
            and (current.epoch, current.start) == (self.epoch, self.start)
        ):
            self._move_on()
        current.is_counted = True

    def advance(self, current: Pass) -> None:
        """It is about to yield a batch."""
        current.taken, current.announced = current.taken + 1, self._announced
        if current.start + current.taken == current.length or (current.taken == 2 and not current.is_sharded):
            self._count(current)

    def finish(self, current: Pass) -> None:
        """It has run out."""
        self._count(current)
        self._forget(current)
        if current.start and not current.taken:
            warnings.warn(
                "the checkpoint was taken after the last batch of its epoch, so this pass has no batches; "
                "the next is a whole epoch",
                UserWarning,
                stacklevel=3,
            )

    def abandon(self, current: Pass, by_error: bool) -> None:
        current.is_open, current.has_warned = False, current.has_warned or by_error
        if current.start + current.taken >= current.length and current.is_counted and not self.is_set:
            self._forget(current)
        elif current.taken <= 1 and not current.is_counted and current in self._passes:
            self._passes.remove(current)
        self._warn_if_cut_short(current)

    def _forget(self, ended: Pass) -> None:
        is_newest = self._passes[-1:] == [ended]
        self._passes = [] if is_newest else [each for each in self._passes if each is not ended]

    def _warn_if_cut_short(self, current: Pass) -> None:
        if (
            current.is_shuffled
            and current.taken > 1
            and not (current.is_counted or current.has_warned or self.is_set)
        ):
            current.has_warned = True
            warnings.warn(
                f"a pass over a shard stopped after {current.taken} of {current.length - current.start} "
                "batches. It does not move the loader to the next epoch, since the other ranks may not have "
                "made it; call set_epoch before each pass to get a new order",
                UserWarning,
                stacklevel=4,
            )


class TrainerHook:
    """Lightning calls `set_epoch` on a loader's `sampler`, and never on the loader."""

    def __init__(self, epochs: Epochs) -> None:
        self.set_epoch = epochs.announce
