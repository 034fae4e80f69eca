"""Which epoch a pass over a loader is, where it starts, and when it counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from qdp._errors import InvalidInputError

#: After so many peeks in a row, they are the way in which the batches are taken.
_PEEKS = 2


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
    #: What keeps a `DataLoader` with workers from telling which batches have been taken.
    unknown_place: str = ""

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
        #: A shuffled pass over a shard that has gone beyond a peek without counting, and the peeks in a row.
        self._unfinished: Pass | None = None
        self._peeks = 0

    def check_place(self) -> None:
        newest = self._passes[-1] if self._passes else None
        if newest and newest.unknown_place and 0 < newest.taken != newest.length - newest.start:
            raise InvalidInputError(
                f"a DataLoader with workers and {newest.unknown_place} does not tell which batches have been "
                "taken, so a checkpoint could lose rows; take it between epochs"
            )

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
        self._unfinished, self._peeks = None, 0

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
        self._announced, self._unfinished, self._peeks = epoch, None, 0
        for each in self._passes:
            each.is_early = not each.taken

    def _move_on(self) -> None:
        self.epoch, self.start = self.epoch + (not self.is_set), 0

    def begin(self, length: int, is_sharded: bool, is_shuffled: bool) -> Pass:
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
        current.is_counted, self._unfinished = True, None

    def advance(self, current: Pass) -> None:
        """It is about to yield a batch."""
        is_free = current.is_shuffled and not self.is_set
        if is_free and not current.taken and not current.start:
            self._peeks += 1
        elif current.taken == 1:
            self._peeks = 0
        is_beyond_peek = current.taken == 1 or (is_free and not current.taken and self._peeks > _PEEKS)
        if is_beyond_peek and is_free and current.is_sharded:
            self._refuse_repeat(current)
        current.taken, current.announced = current.taken + 1, self._announced
        if current.start + current.taken == current.length or (is_beyond_peek and not current.is_sharded):
            self._count(current)

    def _refuse_repeat(self, current: Pass) -> None:
        before = self._unfinished
        if before and before is not current and before.epoch == current.epoch:
            raise InvalidInputError(
                f"the last pass over this shard stopped after {before.taken} of "
                f"{before.length - before.start} batches, so this one would repeat its order: the ranks "
                "cannot tell whether all have moved on. Call set_epoch before each pass"
            )
        self._unfinished = current

    def finish(self, current: Pass) -> None:
        """It has run out."""
        self._count(current)
        self._forget(current)

    def abandon(self, current: Pass) -> None:
        current.is_open = False
        if current.start + current.taken >= current.length and current.is_counted and not self.is_set:
            self._forget(current)
        elif current.taken <= 1 and not current.is_counted and current in self._passes:
            self._passes.remove(current)

    def _forget(self, ended: Pass) -> None:
        is_newest = self._passes[-1:] == [ended]
        self._passes = [] if is_newest else [each for each in self._passes if each is not ended]


class TrainerHook:
    """Lightning calls `set_epoch` on a loader's `sampler`, and never on the loader."""

    def __init__(self, epochs: Epochs) -> None:
        self.set_epoch = epochs.announce
