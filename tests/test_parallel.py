"""Work that is shared out between threads. `make test` gives every other test only one."""

import threading

import pytest
import torch

from lowshot_d2.parallel import map_images

from .support import load, same_weights, train


@pytest.fixture(autouse=True)
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def test_two_images_are_worked_on_at_once_and_keep_their_order():
    both = threading.Barrier(2, timeout=30)

    def work(n):
        both.wait()
        return n, torch.is_grad_enabled()

    assert list(map_images(work, range(10), "Pairs")) == [(n, False) for n in range(10)]
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(("flag", "pool"), [("tags", "tags.csv"), ("unlabeled", "unlabeled.txt")])
def test_a_run_does_not_depend_on_which_thread_is_first(drawn, tmp_path, flag, pool):
    sources = {flag: drawn / pool, "val": drawn / "val.json"}
    first, second = (train(drawn, tmp_path / name, **sources) for name in "ab")
    assert same_weights(first, second)
    assert load(first / "inferred_boxes.json") == load(second / "inferred_boxes.json")
