import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models
from hesper_typed.models import Sampler, _generation
from tests.models import reference, tiny

PROMPT = [5, 200, 17, 42, 9]
PROBABILITIES = np.array([0.05, 0.4, 0.1, 0.25, 0.2])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    tiny.write(folder := tmp_path_factory.mktemp("llama"), tiny.LLAMA)
    return models.load(folder)


@pytest.fixture(scope="module")
def greedy():
    return reference.greedy(tiny.LLAMA, tiny.weights(tiny.LLAMA), PROMPT, 8)


def test_greedy_and_stop_tokens(llama, greedy):
    assert list(models.generate(llama, PROMPT, 8)) == greedy
    before = greedy[: greedy.index(greedy[4])]
    assert list(models.generate(llama, PROMPT, 8, stop=[greedy[4]])) == before
    assert list(models.generate(llama, PROMPT, 0)) == []


def test_a_prompt_in_chunks_and_a_cache_that_grows(llama, greedy, monkeypatch):
    monkeypatch.setattr(_generation, "_PREFILL_CHUNK", 2)
    monkeypatch.setattr(_generation, "_INITIAL_HEADROOM", 1)
    assert list(models.generate(llama, PROMPT, 8)) == greedy


def test_a_prompt_is_read_whole_if_its_length_matters(tmp_path, monkeypatch):
    scaling = {"rope_type": "longrope", "original_max_position_embeddings": 4}
    scaling |= {"short_factor": [1] * 4, "long_factor": [9] * 4, "attention_factor": 3}
    tiny.write(tmp_path, tiny.LLAMA | {"rope_scaling": scaling})
    model = models.load(tmp_path)
    whole = list(models.generate(model, PROMPT, 8))
    monkeypatch.setattr(_generation, "_PREFILL_CHUNK", 2)
    assert list(models.generate(model, PROMPT, 8)) == whole
    model._depends_on_length = False
    assert list(models.generate(model, PROMPT, 8)) != whole


@pytest.mark.parametrize("sampler", [Sampler(), Sampler(0.8, top_k=20, top_p=0.9)])
def test_a_token_is_one_submit_and_no_new_memory(llama, sampler, no_collector):
    tokens = models.generate(llama, PROMPT, 8, sampler=sampler)
    for _ in range(4):
        next(tokens)
    before = ht.stats()
    for _ in range(3):
        next(tokens)
    after = ht.stats()
    assert after.submits - before.submits == 3
    assert after.compiles == before.compiles
    assert after.live_bytes <= before.live_bytes


def test_a_seed_repeats_the_text(llama):
    def sample(seed):
        ht.random.seed(seed)
        return list(models.generate(llama, PROMPT, 8, sampler=Sampler(2.0)))

    first = sample(1)
    assert first == sample(1) != sample(2)
    assert len(set(first)) > 4


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(), [0, 1, 0, 0, 0]),
        (Sampler(1e-20), [0, 1, 0, 0, 0]),
        (Sampler(1.0), PROBABILITIES),
        (Sampler(0.5), PROBABILITIES**2),
        (Sampler(1.0, top_k=2), [0, 0.4, 0, 0.25, 0]),
        (Sampler(1.0, top_k=99), PROBABILITIES),
        (Sampler(1.0, top_p=0.7), [0, 0.4, 0, 0.25, 0.2]),
        (Sampler(1.0, top_p=1e-60), [0, 1, 0, 0, 0]),
        (Sampler(1.0, top_k=3, top_p=0.7), [0, 0.4, 0, 0.25, 0]),
    ],
)
def test_the_distribution(sampler, weights):
    ht.random.seed(0)
    draws = sampler(ht.asarray(np.tile(np.log(PROBABILITIES), (4000, 1)))).numpy()
    shares, want = np.bincount(draws, minlength=5) / 4000, np.divide(weights, sum(weights))
    np.testing.assert_allclose(shares, want, atol=0.03)
    assert not shares[want == 0].any()


def test_bad_input_is_refused_at_the_call(llama):
    with pytest.raises(ValueError, match="prompt is empty"):
        models.generate(llama, [], 1)
    with pytest.raises(ValueError, match=r"5 tokens and 44 more exceed .* 48"):
        models.generate(llama, PROMPT, 44)
    with pytest.raises(IndexError, match="token 260 is outside"):
        models.generate(llama, [260], 1)
    with pytest.raises(TypeError, match="prompt must be token numbers"):
        models.generate(llama, "Once", 1)
    with pytest.raises(TypeError, match="stop must be token numbers"):
        models.generate(llama, PROMPT, 1, stop=["\n"])
    for settings in ({"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 0}):
        with pytest.raises(ValueError, match="must be"):
            Sampler(**settings)
