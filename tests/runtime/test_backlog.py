"""Unread results do not keep every batch alive."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.tensor.handle import node_of

STEPS, ROWS, WIDTH = 20, 128, 1024  # Half a MiB a batch.


def in_place(total, loss):
    total += loss
    return total


def written(total, loss):
    total[...] = total + loss
    return total


ACCUMULATORS = {
    "in_place": (lambda: ht.zeros(()), in_place),
    "written": (lambda: ht.zeros(()), written),
    "rebound": (lambda: 0.0, lambda total, loss: total + loss),
    "listed": (list, lambda losses, loss: [*losses, loss]),
}


def evaluation(model, optimizer, x):
    return (model(x) ** 2).mean()


def training(model, optimizer, x):
    loss, grads = ht.value_and_grad(evaluation)(model, optimizer, x)
    optimizer.step(model, grads)
    return loss


def jitted_training(model, optimizer, x, step=ht.jit(training)):  # noqa: B008
    return step(model, optimizer, x) + x.mean()


def epoch(step, accumulator, reads):
    """The sum of the losses, and the most batches that were alive at once."""
    ht.random.seed(0)
    rng, model, optimizer = np.random.default_rng(0), nn.Linear(WIDTH, 3), ht.optim.SGD(1e-3)
    start, add = ACCUMULATORS[accumulator]
    total, batches, most = start(), [], 0
    for _ in range(STEPS):
        x = ht.asarray(rng.random((ROWS, WIDTH), np.float32))
        batches.append(weakref.ref(node_of(x)))
        loss = step(model, optimizer, x)
        if reads:
            loss.item()
        total = add(total, loss)
        most = max(most, sum(batch() is not None for batch in batches))
    return float(sum(total) if isinstance(total, list) else total), most


@pytest.mark.parametrize("accumulator", ACCUMULATORS)
@pytest.mark.parametrize("step", [evaluation, training, jitted_training])
def test_an_unread_total_keeps_a_few_batches(no_collector, step, accumulator):
    # A thread of its own has no backlog from other tests.
    with ThreadPoolExecutor(1) as thread:
        total, most = thread.submit(epoch, step, accumulator, reads=False).result()
    assert most <= 8
    assert total == pytest.approx(epoch(step, accumulator, reads=True)[0], rel=1e-5)


def test_results_made_on_the_device_are_let_go_too(no_collector):
    draw, total = ht.jit(lambda: ht.random.uniform((ROWS, WIDTH))), ht.zeros(())
    before, most = ht.stats().live_bytes, 0
    for _ in range(200):
        total += draw().mean()
        most = max(most, ht.stats().live_bytes - before)
    assert most < 50 * ROWS * WIDTH * 4
    assert total.item() == pytest.approx(100, rel=1e-2)


def test_nothing_is_computed_where_that_frees_no_memory():
    before = ht.stats().dispatches
    data = ht.asarray(np.ones((64 * ROWS, WIDTH), np.float32))
    means = [rows.mean() for rows in ht.split(data, 64)]
    doubled = [ht.asarray(np.ones((ROWS, WIDTH), np.float32)) * 2 for _ in range(20)]
    assert ht.stats().dispatches == before
    assert (means[-1].item(), doubled[0][0, 0].item()) == (1, 2)


def test_a_gradient_passes_through_a_long_unread_total():
    def loss(w):
        batches = (ht.asarray(np.full((ROWS, WIDTH), i, np.float32)) for i in range(12))
        return sum((x * w).mean() for x in batches)

    assert ht.grad(loss)(ht.asarray(1.0)).item() == pytest.approx(sum(range(12)), rel=1e-4)


def test_a_bad_index_still_raises_at_the_read():
    total = ht.zeros(())
    for i in range(12):
        total += ht.asarray(np.ones((ROWS, WIDTH), np.float32))[ht.arange(2) * 100 * i].mean()
    with pytest.raises(IndexError):
        total.item()
