"""A cached property that a forked child can use."""

import functools
from typing import Any, Self, TypeVar, overload

T = TypeVar("T")


class cached_property(functools.cached_property[T]):  # noqa: TID251
    """It takes no lock: threads may compute a value twice, and all get the one that was stored first.

    Python 3.11's has one lock for all instances, which a child inherits taken if a thread was computing.
    """

    @overload
    def __get__(self, instance: None, owner: type[Any] | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> T: ...
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Any:
        return (
            self if instance is None else vars(instance).setdefault(str(self.attrname), self.func(instance))
        )
