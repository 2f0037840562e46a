"""Running an iterator in a thread, a bounded distance ahead of its consumer."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


def prefetch(items: Iterable[T], weigh: Callable[[T], int], budget: int) -> Generator[T, None, None]:
    """Yield ``items`` in order, while a thread produces the next ones. Closing the generator ends the thread.

    ``weigh`` returns an item's size. The thread begins the next item only while the waiting items' sizes add up to
    less than ``budget``. An error of the iterator is raised after the items that came before it.
    """
    queue = _PrefetchQueue(weigh, budget)
    thread = threading.Thread(target=queue.fill, args=(items,), name="daskgbm-read-ahead", daemon=True)
    thread.start()
    try:
        while queue.wait_for_item():
            yield queue.pop()  # No variable holds the item, so it is freed as soon as the consumer drops it.
        if queue.errors:
            raise queue.errors.pop()
    finally:
        queue.close()
        thread.join()


def prefetch_one(items: Iterable[T]) -> Generator[T, None, None]:
    """Yield ``items`` in order, while a thread stays one item ahead."""
    return prefetch(items, lambda item: 1, 1)


class _PrefetchQueue(Generic[T]):
    """The items that wait between the producing thread and the consumer, for the length of one `prefetch`."""

    def __init__(self, weigh: Callable[[T], int], budget: int) -> None:
        self._weigh = weigh
        self._budget = budget
        self._changed = threading.Condition()
        #: Each waiting item, with its size.
        self._waiting: deque[tuple[T, int]] = deque()
        self._producer_ended = False
        self._closed = False
        #: The producer's error, if any. The consumer pops it, so that its traceback forms no reference cycle.
        self.errors: list[BaseException] = []

    def fill(self, items: Iterable[T]) -> None:
        """Add the items one by one, until they end or the queue is closed."""
        try:
            for item in items:
                with self._changed:
                    self._waiting.append((item, self._weigh(item)))
                    del item
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._closed or self._has_room())
                    if self._closed:
                        return
        except BaseException as error:
            self.errors.append(error)
        finally:
            with self._changed:
                self._producer_ended = True
                self._changed.notify_all()

    def wait_for_item(self) -> bool:
        """Return true once an item is waiting, or false if no more will come."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._producer_ended)
            return bool(self._waiting)

    def pop(self) -> T:
        with self._changed:
            self._changed.notify_all()
            return self._waiting.popleft()[0]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _has_room(self) -> bool:
        return not self._waiting or sum(size for _, size in self._waiting) < self._budget
