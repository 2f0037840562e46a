"""Running an iterator in a thread, a bounded number of bytes ahead of its consumer."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Iterable[T], weigh: Callable[[T], int], budget: int) -> Generator[T, None, None]:
    """Yield ``items`` in order, and raise their error in its place.

    The next item is begun only while less than ``budget`` bytes wait. Closing the generator ends the thread.
    """
    changed = threading.Condition()
    waiting: deque[tuple[T, int]] = deque()
    errors: list[BaseException] = []
    ended = closed = False

    def produce() -> None:
        nonlocal ended
        try:
            for item in items:
                with changed:
                    waiting.append((item, weigh(item)))
                    del item
                    changed.notify_all()
                    changed.wait_for(lambda: closed or not waiting or sum(n for _, n in waiting) < budget)
                    if closed:
                        return
        except BaseException as error:
            errors.append(error)
        finally:
            with changed:
                ended = True
                changed.notify_all()

    def take() -> T:
        with changed:
            changed.notify_all()
            return waiting.popleft()[0]

    thread = threading.Thread(target=produce, name="daskgbm-read-ahead", daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or ended)
            if not waiting:
                break
            yield take()
        if errors:
            raise errors.pop()
    finally:
        with changed:
            closed = True
            changed.notify_all()
        thread.join()
