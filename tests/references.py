"""Comparisons of a function and its gradient with a reference in NumPy or in PyTorch."""

import numpy as np

import hesper_typed as ht


def close(actual, expected, tolerance=1e-4):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.numpy(), expected, rtol=tolerance, atol=tolerance)


def _value_and_gradients(function, arrays, direction):
    """Under `jit`: the result, and the gradients of its product with `direction`."""

    def both(tensors, direction):
        gradients = ht.grad(lambda tensors: (function(*tensors) * direction).sum())(tensors)
        return function(*tensors), gradients

    return ht.jit(both)([ht.asarray(array) for array in arrays], ht.asarray(direction))


def same_as_numpy(function, reference, *arrays, tolerance=1e-4):
    """The gradients are compared with central differences in `float64`, along one line each."""
    random, expected = np.random.default_rng(1), reference(*arrays)
    direction = random.normal(size=np.shape(expected))
    result, gradients = _value_and_gradients(function, arrays, direction)
    close(result, expected, tolerance)
    for at, gradient in enumerate(gradients):
        line = random.normal(size=arrays[at].shape)
        ahead, behind = (
            reference(*arrays[:at], arrays[at] + step * line, *arrays[at + 1 :])
            for step in (1e-6, -1e-6)
        )
        slope = ((ahead - behind) * direction).sum() / 2e-6
        actual = (gradient.numpy() * line).sum()
        np.testing.assert_allclose(actual, slope, rtol=10 * tolerance, atol=10 * tolerance)


def same_as_pytorch(function, reference, *arrays, tolerance=2e-4):
    import torch

    leaves = [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]
    expected = reference(*leaves)
    direction = np.random.default_rng(1).normal(size=expected.shape)
    (expected * torch.tensor(direction)).sum().backward()
    result, gradients = _value_and_gradients(function, arrays, direction)
    close(result, expected.detach().numpy(), tolerance)
    for gradient, leaf in zip(gradients, leaves, strict=True):
        close(gradient, np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.numpy(), tolerance)
