"""A QueueRunner whose consumers hear what really went wrong."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fastrec._base import validate
from fastrec.tf._feeds import failing_op
from fastrec.tf._queue import Source, enqueue_op

START_SECONDS = 3.0  # How long a consumer waits for the runner to be started.
_TICK_SECONDS = 0.01
_MOST_CONSUMERS = 256
_CLOSED_BY_ANOTHER = (
    "the queue was closed while this runner still had rows for it. A runner closes its queue when "
    "its source ends, so give a queue one runner, with a Reader of all the files. To stop a "
    "runner, use a Coordinator."
)


class _Flag:
    """A flag that each Session has to itself, and that needs no initialising."""

    def __init__(self, name: str) -> None:
        self._queue = tf.queue.FIFOQueue(1, [tf.bool], name=name)
        self.set = self._queue.close(cancel_pending_enqueues=True)  # This kind may be repeated.
        self.is_set = self._queue.is_closed


class QueueRunner(tf.compat.v1.train.QueueRunner):
    """Fills `queue` from a stream or a function; see `enqueue_op`.

    Start it as any other: with `add_queue_runner`, or `create_threads`. Take batches with its own
    `dequeue`, `dequeue_many` or `dequeue_up_to`, which raise the source's error where the queue's
    would say "closed and has insufficient elements", and an error where they would wait for a
    runner that was never started.
    """

    def __init__(self, queue: tf.queue.QueueBase, source: Source, *, threads: int = 1) -> None:
        threads = validate.integer("threads", threads, 1)
        enqueue = enqueue_op(queue, source)
        with tf.name_scope("fastrec_runner"):
            self._started, self._failed = _Flag("started"), _Flag("failed")
            # Consumers sleep on this. A blocked dequeue takes up no thread, as polling would.
            self._bell = tf.queue.FIFOQueue(-1, [tf.bool], [[]], name="bell")
            self._ring_for_all = self._bell.enqueue_many([[True] * _MOST_CONSUMERS])
            self._ring = self._ring_once()
            with tf.control_dependencies([enqueue]):
                enqueue_and_ring = self._ring_once()
        super().__init__(queue, [enqueue_and_ring] * threads)
        capacity = queue.queue_ref.op.get_attr("capacity")
        self._capacity = capacity if capacity > 0 else tf.int32.max
        self._runs: weakref.WeakKeyDictionary[Any, _Run] = weakref.WeakKeyDictionary()
        self._exceptions_raised: list[Exception] = []
        self._starting = threading.Semaphore(0)
        self._error: BaseException = RuntimeError("the runner failed")

    def dequeue(self, name: str | None = None) -> Any:
        """`queue.dequeue()`: one row. OutOfRangeError then means that the data has ended."""
        with tf.control_dependencies([self._await(1)]):
            return self.queue.dequeue(name)

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """`queue.dequeue_many(n)`. OutOfRangeError then means that the data has ended."""

        def dequeue() -> Any:
            with tf.control_dependencies([self._await(n)]):
                return self.queue.dequeue_many(n, name)

        size = tf.get_static_value(tf.convert_to_tensor(n))
        if size is None or size <= self._capacity:
            return dequeue()
        # So many rows cannot be waited for. If fewer come, the queue is closed and empty, and
        # asking again raises the right error.
        rows = self.dequeue_up_to(n, name)
        short = tf.shape(tf.nest.flatten(rows)[0])[0] < int(size)
        with tf.control_dependencies([_when(short, lambda: tf.group(dequeue()))]):
            rows = tf.nest.map_structure(tf.identity, rows)
        for part in tf.nest.flatten(rows):  # With ensure_shape, the check would be optimised away.
            part.set_shape([size, *part.shape.as_list()[1:]])
        return rows

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """`queue.dequeue_up_to(n)`, which also gives the last, short batch."""
        with tf.control_dependencies([self._await(n)]):
            return self.queue.dequeue_up_to(n, name)

    def create_threads(
        self, sess: Any, coord: Any = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        """A Session gets its threads once. On a later call, `coord` can stop them too."""
        with self._lock:
            if (run := self._runs.get(sess)) is None:
                run = self._runs[sess] = _Run(self, sess, daemon)
                self._exceptions_raised = []
            if coord is not None:
                run.report_to(coord)
            threads = [thread for thread in run.threads if thread.ident is None]
            if start and threads:
                sess.run(self._started.set)
                for thread in threads:
                    thread.start()
        return threads

    def _ring_once(self) -> tf.Operation:
        return _when(tf.equal(self._bell.size(), 0), lambda: self._bell.enqueue([True]))

    def _await(self, n: Any) -> tf.Operation:
        """Waits until the queue has `n` rows or is closed. Fails if it has too few by an error."""
        with tf.name_scope("fastrec_await"):
            enough = tf.minimum(tf.cast(n, tf.int32), self._capacity)
            return _when(self.queue.size() < enough, lambda: self._wait(enough))

    def _wait(self, enough: tf.Tensor) -> tf.Operation:
        def lacking() -> tf.Tensor:
            return self.queue.size() < enough

        def must_wait() -> tf.Tensor:
            return lacking() & ~self.queue.is_closed()

        def sleep(_: tf.Tensor) -> list[tf.Tensor]:
            with tf.control_dependencies([self._bell.dequeue()]):
                return [must_wait()]

        def grace() -> tf.Operation:
            waited = tf.numpy_function(self._sleep_until_start, [], tf.bool)
            with tf.control_dependencies([waited]):
                return _when(~waited & ~self._started.is_set(), lambda: failing_op(_never_started))

        with tf.control_dependencies([_when(~self._started.is_set(), grace)]):
            slept = tf.while_loop(lambda wait: wait, sleep, [must_wait()], parallel_iterations=1)
        with tf.control_dependencies(tf.nest.flatten(slept)):
            return _when(lacking() & self._failed.is_set(), lambda: failing_op(lambda: self._error))

    def _sleep_until_start(self) -> np.bool_:
        """Whether a start is under way. It may be unable to say so in the graph while we sleep."""
        under_way = self._starting.acquire(timeout=START_SECONDS)
        if under_way:
            self._starting.release()
        return np.bool_(under_way)


class _Run:
    """The threads of one runner in one Session."""

    def __init__(self, runner: QueueRunner, session: Any, daemon: bool) -> None:
        self._runner = runner
        self._session = session
        self._enqueuers = len(runner.enqueue_ops)
        self._lock = threading.Lock()
        self._halted = False
        self._coordinators: list[Any] = []
        self._error: Exception | None = None
        self.over = threading.Event()
        self.threads = [
            threading.Thread(target=target, name=f"fastrec runner {runner.name}", daemon=daemon)
            for target in [self._enqueue] * self._enqueuers + [self._watch]
        ]

    def report_to(self, coordinator: Any) -> None:
        with self._lock:
            self._coordinators.append(coordinator)
            error = self._error
        for thread in self.threads:
            coordinator.register_thread(thread)
        if error:
            coordinator.request_stop((type(error), error, error.__traceback__))

    def _enqueue(self) -> None:
        runner = self._runner
        try:
            runner._starting.release()
            try:
                self._session.run(runner._started.set)
            finally:
                runner._starting.acquire()
            enqueue = self._session.make_callable(runner.enqueue_ops[0])
            while not self._halted:
                enqueue()
        except tf.errors.OutOfRangeError:
            pass  # The source has ended.
        except tf.errors.CancelledError:
            if not (self._halted or self._asked_to_stop() or self._session_closed()):
                self._fail(tf.errors.CancelledError(None, None, _CLOSED_BY_ANOTHER))
        except Exception as error:
            if not self._session_closed():
                self._fail(error)
        finally:
            with self._lock:
                self._enqueuers -= 1
                if self._enqueuers == 0:  # Only now: another thread may have held the tail.
                    self._try(runner.close_op, runner._ring_for_all)
                    self.over.set()

    def _asked_to_stop(self) -> bool:
        return any(coordinator.should_stop() for coordinator in self._coordinators)

    def _session_closed(self) -> bool:
        return bool(getattr(self._session, "_closed", False))

    def _fail(self, error: Exception) -> None:
        runner = self._runner
        with self._lock:
            if not runner._exceptions_raised:
                runner._error = error
            runner._exceptions_raised.append(error)
            self._error = self._error or error
            coordinators = list(self._coordinators)
        self._halted = True
        self._try(runner._failed.set, runner.close_op, runner._ring_for_all)
        for coordinator in coordinators:
            coordinator.request_stop(error)
        if not coordinators:
            tf.get_logger().error("fastrec.tf.QueueRunner failed: %s", error)

    def _watch(self) -> None:
        """Stops the others when asked to. Also rings, for an enqueue that a full queue holds up."""
        runner = self._runner
        while not self.over.wait(_TICK_SECONDS):
            if self._asked_to_stop():
                self._halted = True
                self._try(runner.cancel_op, runner._ring_for_all)
                break
            self._try(runner._ring)
        self.over.wait()
        self._session = None  # It is this run's key in a weak dictionary.

    def _try(self, *ops: tf.Operation) -> None:
        with contextlib.suppress(tf.errors.OpError, RuntimeError):  # The Session may be closed.
            for op in ops:
                self._session.run(op)


def _when(condition: tf.Tensor, action: Callable[[], tf.Operation]) -> tf.Operation:
    def act() -> tf.Tensor:
        with tf.control_dependencies([action()]):
            return tf.constant(True)

    return tf.group(tf.cond(condition, act, lambda: tf.constant(False)))


def _never_started() -> Exception:
    message = (
        "this queue's runner was never started, so the queue would stay empty for ever. Call "
        "runner.create_threads(session, coord, start=True), or tf.compat.v1.train.add_queue_runner("
        "runner) before start_queue_runners, a MonitoredSession or a Supervisor."
    )
    error: Exception = tf.errors.FailedPreconditionError(None, None, message)
    return error
