"""Padding masks and ragged caches, against NumPy on each text alone."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models
from tests.models import reference, tiny

# Padded on the left, on the right, and inside, where a sliding window must not count it.
MASK = np.array([[c == "x" for c in row] for row in ("....xxxxxxx", "xxxxxx.....", "xx..x.xxx.x")])
TOKENS = np.where(MASK, np.random.default_rng(3).integers(0, tiny.VOCAB, MASK.shape), -100)


def alone(config, tensors):
    texts = (row[is_real][None] for row, is_real in zip(TOKENS, MASK, strict=True))
    return [reference.logits(config, tensors, text)[0] for text in texts]


@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral", "gemma4"])
def test_real_tokens_get_the_logits_that_they_would_alone(name, tmp_path):
    want = alone(tiny.CONFIGS[name], tiny.write(tmp_path, tiny.CONFIGS[name]))
    model, tokens, mask = models.load(tmp_path), ht.asarray(TOKENS), ht.asarray(MASK)
    got = model(tokens, mask=mask).numpy()
    assert np.isfinite(got).all()
    reference.assert_close(got[MASK], np.concatenate(want), 1e-4)

    cache = model.new_cache(3, 8)  # Fewer than the columns, as padding takes no room.
    step = ht.jit(lambda tokens, mask: model(tokens, cache, mask=mask))
    tokens, mask = (np.pad(each, ((0, 0), (0, 1))) for each in (TOKENS, MASK))
    pieces = zip(np.split(tokens, 4, axis=1), np.split(mask, 4, axis=1), strict=True)
    got = np.concatenate([step(*map(ht.asarray, piece)).numpy() for piece in pieces], axis=1)
    reference.assert_close(got[mask], np.concatenate(want), 1e-4)
    assert (cache.lengths.tolist(), cache.length.item()) == ([7, 6, 7], 7)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    tiny.write(folder := tmp_path_factory.mktemp("llama"), tiny.LLAMA)
    return models.load(folder)


def test_next_logits_follow_each_last_real_token(llama):
    got = llama.next_logits(ht.asarray(TOKENS), mask=ht.asarray(MASK)).numpy()
    want = [logits[-1] for logits in alone(tiny.LLAMA, tiny.weights(tiny.LLAMA))]
    reference.assert_close(got, np.stack(want), 1e-4)


def test_padding_adds_nothing_to_gradients(llama):
    def gradient(tokens, mask):
        def loss(model):
            return ht.where(mask[:, :, None], model(tokens, mask=mask) ** 2, 0.0).sum()

        return ht.grad(loss)(llama)["layers.0.self_attn.k_proj.weight"].numpy()

    text = ht.asarray(TOKENS[:1, 4:])
    want = gradient(text, text >= 0)
    reference.assert_close(gradient(ht.asarray(TOKENS[:1]), ht.asarray(MASK[:1])), want, 1e-4)


def test_lowering_the_lengths_forgets_tokens(llama):
    tokens, cache = ht.asarray(tiny.TOKENS), llama.new_cache(2, 12)
    want = reference.logits(tiny.LLAMA, tiny.weights(tiny.LLAMA), tiny.TOKENS)
    llama(tokens, cache)
    cache.lengths = ht.asarray([2, 7])
    following = ht.asarray(tiny.TOKENS[[0, 1], [2, 7]][:, None])
    for _ in range(2):
        got = llama.next_logits(following, cache).numpy()
        reference.assert_close(got, want[[0, 1], [2, 7]], 1e-4)
        assert cache.lengths.tolist() == [3, 8]
        cache.length -= 1
    cache.length[...] = 0
    reference.assert_close(llama(tokens, cache).numpy(), want, 1e-4)
    assert cache.lengths.tolist() == [11, 11]


@pytest.mark.parametrize("batch", [1, 2])
def test_a_float16_cache_is_half_the_size(llama, batch):
    tokens = tiny.TOKENS[:batch]
    want = reference.logits(tiny.LLAMA, tiny.weights(tiny.LLAMA), tokens)
    narrow, wide = llama.new_cache(batch, 47, dtype=ht.float16), llama.new_cache(batch, 47)
    assert 2 * narrow._keys[0].nbytes == wide._keys[0].nbytes
    narrow.lengths = narrow.lengths  # With a batch, each row is then written by itself.
    step = ht.jit(lambda tokens: llama(tokens, narrow))
    got = np.concatenate([step(ht.asarray(tokens[:, [at]])).numpy() for at in range(11)], axis=1)
    assert got.dtype == np.float32
    reference.assert_close(got, want, 2e-3)


def test_misuse_is_refused(llama):
    tokens, mask = ht.asarray(TOKENS), ht.asarray(MASK)
    with pytest.raises(TypeError, match="mask"):
        llama(tokens, mask=mask[:, :5])
    with pytest.raises(TypeError, match="mask"):
        llama(tokens, mask=mask.astype(ht.float32))
    with pytest.raises(IndexError):  # The first row is too long, and must not spill into another.
        llama(tokens, llama.new_cache(3, 6), mask=mask).numpy()
    with pytest.raises(ht.ShapeError, match=r"lengths must have the shape \(3,\)"):
        llama.new_cache(3, 6).lengths = ht.asarray([1, 2])
    with pytest.raises(ht.DTypeError, match=r"a cache holds ht\.float32 or ht\.float16"):
        llama.new_cache(3, 6, dtype=ht.int32)
