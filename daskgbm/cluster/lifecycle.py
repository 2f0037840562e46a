"""On a worker, the state of a reservation: from the driver's claim until the worker is free again."""

import threading
from enum import Enum, auto


class State(Enum):
    """The stages of a reservation. It only ever moves forward through them."""

    #: The worker runs the jobs that the driver sends.
    ACTIVE = auto()
    #: The driver was interrupted, and wants the job to end as soon as it has a result to hand over.
    FINISHING = auto()
    #: The driver has released the worker or has gone silent. The job must end at once, and its resources are freed.
    STOPPING = auto()
    #: The clean-up is done, and another run can claim the worker.
    RELEASED = auto()
    #: The job does not stop and the worker has no nanny. Another run can claim the worker, but not the job's memory.
    STUCK = auto()
    #: The worker is about to end its process, so that its nanny starts another.
    RESTARTING = auto()


_NEXT_STATES = {
    State.ACTIVE: {State.FINISHING, State.STOPPING},
    State.FINISHING: {State.STOPPING},
    State.STOPPING: {State.RELEASED, State.STUCK, State.RESTARTING},
}


class Lifecycle:
    """Holds one reservation's state for the worker's event loop, the job's thread and the supervising thread."""

    def __init__(self) -> None:
        self._state = State.ACTIVE
        self._will_retry = False
        self._changed = threading.Condition()

    @property
    def state(self) -> State:
        return self._state

    @property
    def will_retry(self) -> bool:
        """Whether the driver has released the worker for another attempt, and not for good."""
        return self._will_retry

    @property
    def must_stop(self) -> bool:
        return self._state not in (State.ACTIVE, State.FINISHING)

    @property
    def has_ended(self) -> bool:
        """Whether another run can claim the worker."""
        return self._state in (State.RELEASED, State.STUCK)

    def move_to(self, state: State) -> None:
        """Move to ``state`` if it can follow the present state. A late or repeated request thus changes nothing."""
        with self._changed:
            if state in _NEXT_STATES.get(self._state, ()):
                self._state = state
                self._changed.notify_all()

    def release(self, *, will_retry: bool) -> None:
        """Record that the driver has given the worker up."""
        self._will_retry = will_retry  # The threads that the next line wakes read this.
        self.move_to(State.STOPPING)

    def wait_for_stop(self, seconds: float) -> bool:
        """Wait for at most ``seconds`` until the job must stop, and return whether it must."""
        with self._changed:
            return self._changed.wait_for(lambda: self.must_stop, seconds)
