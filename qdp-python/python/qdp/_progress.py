"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(shown: bool, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives the function that moves the bar on."""
    if not shown:
        yield lambda count: None
        return
    from tqdm.auto import tqdm  # It is slow to import.

    with tqdm(total=total, unit=unit) as bar:
        yield bar.update
