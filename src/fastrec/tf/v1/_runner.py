"""A QueueRunner whose consumers hear what really went wrong."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from fastrec._base import validate
from fastrec.tf._dataset import require_graph_mode
from fastrec.tf._feeds import failing_op
from fastrec.tf.v1._bypass import Bypass, users_of
from fastrec.tf.v1._control import Flag, when
from fastrec.tf.v1._queue import Source, capacity_of, enqueue_op

START_SECONDS = 3.0  # How long a consumer waits for the runner to be started.
_TICK_SECONDS = 0.01
_MOST_CONSUMERS = 256
_CLOSED_BY_ANOTHER = (
    "the queue was closed while this runner still had rows for it. A runner closes its queue when "
    "its source ends, so give a queue one runner, with a Reader of all the files. To stop a "
    "runner, use a Coordinator."
)


class QueueRunner(tf.compat.v1.train.QueueRunner):
    """Fills `queue` from a stream or a function; see `enqueue_op`.

    Start it as any other: with `add_queue_runner`, or `create_threads`. Take batches with its own
    `dequeue`, `dequeue_many` or `dequeue_up_to`, which raise the source's error where the queue's
    would say "closed and has insufficient elements", and an error where they would wait for a
    runner that was never started.

    A queue moves rows one by one, which is slow. Whole batches go past a FIFOQueue if the graph is
    finalized, as by a MonitoredSession, and the queue's only use is this runner's `dequeue_many`
    (or only its `dequeue_up_to`) of the stream's batch size. They are the same batches.
    """

    def __init__(self, queue: tf.queue.QueueBase, source: Source, *, threads: int = 1) -> None:
        threads = validate.integer("threads", threads, 1)
        require_graph_mode("QueueRunner", "iterate over fastrec.tf.dataset(reader)")
        other_users = users_of(queue)
        enqueue = enqueue_op(queue, source)
        with tf.name_scope("fastrec_runner"):
            self._started, self._failed = Flag("started"), Flag("failed")
            # Consumers sleep on this. A blocked dequeue takes up no thread, as polling would.
            self._bell = tf.queue.FIFOQueue(-1, [tf.bool], [[]], name="bell")
            self._ring_for_all = self._bell.enqueue_many([[True] * _MOST_CONSUMERS])
            self._ring = self._ring_once()
            self._bypass = bypass = Bypass.around(queue, source)
            enqueue = self._ring_after(enqueue, *([bypass.rule_out] if bypass else []))
            self._enqueue_whole = bypass and self._ring_after(bypass.enqueue)
            close, cancel = self._close(queue, cancel=False), self._close(queue, cancel=True)
        super().__init__(queue, [enqueue] * threads, close, cancel)
        if bypass:
            bypass.know_users(but=other_users)
        self._capacity = capacity_of(queue)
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
        dequeue = functools.partial(self._dequeue_batch, n, name, exact=True)
        size = tf.get_static_value(tf.convert_to_tensor(n))
        if size is None or size <= self._capacity:
            return dequeue()
        # So many rows cannot be waited for. If fewer come, the queue is closed and empty, and
        # asking again raises the right error.
        rows = self.dequeue_up_to(n, name)
        short = tf.shape(tf.nest.flatten(rows)[0])[0] < int(size)
        with tf.control_dependencies([when(short, lambda: tf.group(dequeue()))]):
            rows = tf.nest.map_structure(tf.identity, rows)
        for part in tf.nest.flatten(rows):  # With ensure_shape, the check would be optimised away.
            part.set_shape([size, *part.shape.as_list()[1:]])
        return rows

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """`queue.dequeue_up_to(n)`, which also gives the last, short batch."""
        return self._dequeue_batch(n, name, exact=False)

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
                self._mark_started(sess)
                for thread in threads:
                    thread.start()
        return threads

    def _mark_started(self, session: Any) -> None:
        """First wakes the consumers that wait for this: they may hold all the Session's threads."""
        self._starting.release()
        try:
            session.run(self._started.set)
        finally:
            self._starting.acquire()

    def _close(self, queue: tf.queue.QueueBase, *, cancel: bool) -> tf.Operation:
        """Consumers watch `queue`, so it closes last."""
        with tf.control_dependencies([self._bypass.batches.close(cancel)] if self._bypass else []):
            return queue.close(cancel)

    def _dequeue_batch(self, n: Any, name: str | None, *, exact: bool) -> Any:
        dequeue = self.queue.dequeue_many if exact else self.queue.dequeue_up_to
        bypass = self._bypass
        if not bypass or tf.is_tensor(n) or n != bypass.batch_size:
            with tf.control_dependencies([self._await(n)]):
                return dequeue(n, name)
        other_users = users_of(self.queue)
        with tf.control_dependencies([self._await(n)]):
            batch = bypass.dequeue(lambda: dequeue(n), exact=exact, name=name)
        bypass.know_users(but=other_users)
        return batch

    def _size(self) -> tf.Tensor:
        """The rows that wait. The last batch in the bypass counts as a full one."""
        if not (bypass := self._bypass):
            return self.queue.size()
        return self.queue.size() + bypass.batches.size() * bypass.batch_size

    def _ring_after(self, *ops: tf.Operation) -> tf.Operation:
        with tf.control_dependencies(ops):
            return self._ring_once()

    def _ring_once(self) -> tf.Operation:
        return when(tf.equal(self._bell.size(), 0), lambda: self._bell.enqueue([True]))

    def _await(self, n: Any) -> tf.Operation:
        """Waits until the queue has `n` rows or is closed. Fails if it has too few by an error."""
        with tf.name_scope("fastrec_await"):
            enough = tf.minimum(tf.cast(n, tf.int32), self._capacity)
            return when(self._size() < enough, lambda: self._wait(enough))

    def _wait(self, enough: tf.Tensor) -> tf.Operation:
        def lacking() -> tf.Tensor:
            return self._size() < enough

        def must_wait() -> tf.Tensor:
            return lacking() & ~self.queue.is_closed()

        def sleep(_: tf.Tensor) -> list[tf.Tensor]:
            with tf.control_dependencies([self._bell.dequeue()]):
                return [must_wait()]

        def grace() -> tf.Operation:
            waited = tf.numpy_function(self._sleep_until_start, [], tf.bool)
            with tf.control_dependencies([waited]):
                return when(~waited & ~self._started.is_set(), lambda: failing_op(_never_started))

        with tf.control_dependencies([when(~self._started.is_set(), grace)]):
            slept = tf.while_loop(lambda wait: wait, sleep, [must_wait()], parallel_iterations=1)
        with tf.control_dependencies(tf.nest.flatten(slept)):
            return when(lacking() & self._failed.is_set(), lambda: failing_op(lambda: self._error))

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
        self._bypassing: bool | None = None  # Until the first thread has decided.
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
            runner._mark_started(self._session)
            if (op := self._next_enqueue_op()) is None:
                return
            enqueue = self._session.make_callable(op)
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

    def _next_enqueue_op(self) -> tf.Operation | None:
        """The op for one more thread to run. A bypass needs only the first."""
        runner = self._runner
        with self._lock:
            if self._bypassing is None:
                bypass = runner._bypass
                self._bypassing = bool(bypass and bypass.may_be_taken(self._session))
                if self._bypassing:
                    return runner._enqueue_whole
        return None if self._bypassing else runner.enqueue_ops[0]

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


def _never_started() -> Exception:
    message = (
        "this queue's runner was never started, so the queue would stay empty for ever. Call "
        "runner.create_threads(session, coord, start=True), or tf.compat.v1.train.add_queue_runner("
        "runner) before start_queue_runners, a MonitoredSession or a Supervisor."
    )
    error: Exception = tf.errors.FailedPreconditionError(None, None, message)
    return error
