"""Work in other threads behaves as it would in the caller's."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from helpers import pan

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
