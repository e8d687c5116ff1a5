"""Work in other threads behaves as it would in the caller's."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import cv2
import pytest
import torch
from helpers import pan
from hypothesis import given
from hypothesis import strategies as st

import daovi_lab as dl
from daovi_lab._support import process, threads


@pytest.fixture(params=[1, 3])
def thread_count(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def test_gradients_pass_through_a_parallel_map(thread_count):
    x = torch.tensor(2.0, requires_grad=True)
    sum(threads.parallel_map(lambda power: x**power, [1, 2, 3])).backward()
    assert x.grad == 1 + 2 * 2 + 3 * 4


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_job_has_its_callers_gradient_mode(thread_count, mode):
    def current(_):
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled()

    with mode(), threads.ahead(map(current, range(2)), 1) as prefetched:
        assert threads.parallel_map(current, range(2)) == list(prefetched) == [current(None)] * 2


def test_the_caller_and_later_threads_keep_their_count(thread_count):
    assert threads.parallel_map(lambda _: torch.get_num_threads(), range(4)) == [1] * 4
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == thread_count


def test_with_one_thread_the_jobs_run_in_the_caller(thread_count):
    used = threads.parallel_map(lambda _: threading.current_thread(), range(4))
    assert (threading.current_thread() in used) == (thread_count == 1)


def test_no_more_workers_start_than_the_scheduler_allows(thread_count, monkeypatch):
    monkeypatch.setattr(threads.cv2, "getNumberOfCPUs", lambda: 1)
    used = threads.parallel_map(lambda _: (threading.Event().wait(0.01), threading.current_thread()), range(4))
    assert len(set(used)) == 1


@pytest.mark.parametrize("ours", [False, True])
def test_only_the_commands_own_heap_is_trimmed(monkeypatch, ours):
    monkeypatch.setattr(process, "_GLIBC", glibc := Mock())
    monkeypatch.setattr(process, "_process_is_ours", ours)
    dl.inpaint(pan(2, 64), nadir=30, method="propagate")
    assert glibc.malloc_trim.called == ours


@given(st.sets(st.integers(0, 60)), st.sampled_from([(8, 16), (152, 304), (960, 1920)]))
def test_batches_hold_each_frame_once_and_stay_within_their_size(times, size):
    batches = threads.batches(sorted(times), size)
    assert [t for batch in batches for t in batch] == sorted(times)
    assert all(len(batch) == 1 or len(batch) * size[0] * size[1] <= threads.BATCH_PIXELS for batch in batches)


def test_opencv_gets_its_threads_back_after_nested_maps_and_after_an_error():
    usual = cv2.getNumThreads()
    cv2.setNumThreads(3)
    try:
        inside = threads.parallel_map(lambda _: threads.parallel_map(lambda _: cv2.getNumThreads(), [0]), range(3))
        with pytest.raises(ZeroDivisionError):
            threads.parallel_map(lambda number: 1 / number, [1, 0])
        assert (inside, cv2.getNumThreads()) == ([[1]] * 3, 3)
    finally:
        cv2.setNumThreads(usual)


def test_a_prefetched_stream_that_is_dropped_leaves_no_thread():
    before, stream = set(threading.enumerate()), threads.prefetched(itertools.count(), 4)
    assert [next(stream), next(stream)] == [0, 1]
    assert set(threading.enumerate()) > before
    del stream
    assert set(threading.enumerate()) <= before
