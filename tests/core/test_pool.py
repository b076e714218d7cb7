import signal
import threading
import time

import pytest

from fastsgd.core.pool import Pool, shared_map


@pytest.mark.parametrize(("threads", "tasks", "own"), [(1, 3, 3), (3, 1, 1), (2, 5, 0), (2, 0, 0)])
def test_results_come_in_order_and_the_caller_never_adds_to_a_full_pool(threads, tasks, own):
    caller = threading.get_ident()
    with Pool(threads) as pool:
        found = shared_map(pool, threads, lambda at: (at, threading.get_ident() == caller), range(tasks))
        assert list(found) == [(at, at < own) for at in range(tasks)]


def test_the_callers_task_runs_beside_the_others():
    together = threading.Barrier(3, timeout=60)
    with Pool(3) as pool:
        assert sorted(shared_map(pool, 3, lambda _: together.wait(), range(3))) == [0, 1, 2]


def test_the_caller_takes_back_a_task_that_a_busy_pool_has_not_begun():
    freed, caller = threading.Event(), threading.get_ident()
    with Pool(1) as pool:
        pool.submit(freed.wait, 60)
        found = list(shared_map(pool, 2, lambda at: (at, threading.get_ident()), range(2)))
        freed.set()
    assert found == [(0, caller), (1, caller)]


@pytest.mark.parametrize("divisors", [(0, 1), (1, 0)])
def test_an_error_reaches_the_caller_from_either_side(divisors):
    with Pool(2) as pool, pytest.raises(ZeroDivisionError):
        list(shared_map(pool, 2, divmod, (6, 6), divisors))


def test_a_pool_waits_for_the_thread_that_it_was_starting_at_ctrl_c(monkeypatch):
    start, done = threading.Thread.start, []

    def interrupted_start(thread):
        start(thread)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with pytest.raises(KeyboardInterrupt), Pool(1) as pool:
            pool.submit(lambda: done.append(time.sleep(0.2)))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert done
