import gc
import weakref

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models
from hesper_typed.models import Sampler
from hesper_typed.models._core import decoding
from hesper_typed.runtime import backend
from tests.models import reference, tiny

PROMPT = [5, 200, 17, 42, 9]
PROBABILITIES = np.array([0.05, 0.4, 0.1, 0.25, 0.2])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    tiny.write(folder := tmp_path_factory.mktemp("llama"), tiny.LLAMA)
    return models.load(folder)


def greedy_after(prompt, count):
    return reference.greedy(tiny.LLAMA, tiny.weights(tiny.LLAMA), prompt, count)


@pytest.fixture(scope="module")
def greedy():
    return greedy_after(PROMPT, 8)


def test_greedy_and_stop_tokens(llama, greedy):
    assert list(models.generate(llama, PROMPT, 8)) == greedy
    before = greedy[: greedy.index(greedy[4])]
    assert list(models.generate(llama, PROMPT, 8, stop=[greedy[4]])) == before
    assert list(models.generate(llama, PROMPT, 0)) == []


def test_a_prompt_in_chunks_and_a_cache_that_grows(llama, greedy, monkeypatch):
    monkeypatch.setattr(decoding, "_PREFILL_WIDTHS", (2,))
    monkeypatch.setattr(decoding, "_INITIAL_HEADROOM", 1)
    monkeypatch.setattr(decoding, "_LEAST_CAPACITY_STEP", 1)
    assert list(models.generate(llama, PROMPT, 8)) == greedy


def test_a_prompt_is_read_whole_if_its_length_matters(tmp_path, monkeypatch):
    scaling = {"rope_type": "longrope", "original_max_position_embeddings": 4}
    scaling |= {"short_factor": [1] * 4, "long_factor": [9] * 4, "attention_factor": 3}
    tiny.write(tmp_path, tiny.LLAMA | {"rope_scaling": scaling})
    model = models.load(tmp_path)
    whole = list(models.generate(model, PROMPT, 8))
    monkeypatch.setattr(decoding, "_PREFILL_WIDTHS", (2,))
    assert list(models.generate(model, PROMPT, 8)) == whole
    model._depends_on_length = False
    assert list(models.generate(model, PROMPT, 8)) != whole


@pytest.mark.parametrize("sampler", [Sampler(), Sampler(0.8, top_k=20, top_p=0.9)])
def test_a_token_is_one_submit_and_no_new_memory(llama, sampler, no_collector):
    tokens = models.generate(llama, PROMPT, 9, sampler=sampler)
    for _ in range(4):
        next(tokens)
    before = ht.stats()
    for _ in range(3):
        next(tokens)
    after = ht.stats()
    assert after.submits - before.submits == 3
    assert after.compiles == before.compiles
    assert after.live_bytes <= before.live_bytes


def test_a_later_text_of_about_the_same_length_traces_nothing(llama, monkeypatch):
    list(models.generate(llama, PROMPT, 3))
    monkeypatch.setattr(backend.executor(), "compile", None)
    assert list(models.generate(llama, [*PROMPT, 7, 7], 6)) == greedy_after([*PROMPT, 7, 7], 6)


def test_its_recordings_do_not_keep_a_model_alive(tmp_path):
    tiny.write(tmp_path, tiny.LLAMA)
    model = models.load(tmp_path)
    list(models.generate(model, PROMPT, 4))
    references = weakref.ref(model), weakref.ref(model.lm_head.weight)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("meddles", [False, True])
def test_running_ahead_changes_neither_the_tokens_nor_the_random_stream(llama, meddles):
    sampler, weight = Sampler(2.0), llama.norm.weight

    def plainly():
        cache = llama.new_cache(1, 13)
        token = sampler(llama.next_logits(ht.asarray([PROMPT]), cache))
        while True:
            yield token.item()
            token = sampler(llama.next_logits(token[:, None], cache))

    def history(tokens):
        ht.random.seed(3)
        seen = []
        for step in range(6):
            seen.append(next(tokens))
            if meddles and step in (2, 3):
                weight[...] = -weight
        return seen, ht.random.state.tolist()

    assert history(models.generate(llama, PROMPT, 8, sampler=sampler)) == history(plainly())


def test_a_sampler_of_ones_own_may_change_between_tokens(llama):
    allowed = ht.arange(tiny.VOCAB) == 0

    class Constrained(Sampler):
        def __call__(self, logits):
            return super().__call__(ht.where(allowed, logits, -np.inf))

    for step, token in enumerate(models.generate(llama, PROMPT, 6, sampler=Constrained())):
        assert token == step
        allowed[...] = ht.arange(tiny.VOCAB) == step + 1


def test_a_repetition_penalty_counts_the_prompt_and_the_text(llama):
    sampler, weights = Sampler(repetition_penalty=0.3), tiny.weights(tiny.LLAMA)

    def penalised(prompt):
        text = list(prompt)
        for _ in range(8):
            logits = reference.logits(tiny.LLAMA, weights, np.array([text]))[0, -1]
            logits[text] = np.where(logits < 0, logits * 0.3, logits / 0.3)[text]
            text.append(int(logits.argmax()))
        return text[len(prompt) :]

    want = [penalised(PROMPT), penalised([7])]
    assert want[0] != greedy_after(PROMPT, 8)
    assert models.generate_batch(llama, [PROMPT, [7]], 8, sampler=sampler) == want


@pytest.mark.parametrize("name", ["gpt2", "mistral"])
def test_a_batch_in_chunks_up_to_the_context(name, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_PREFILL_TOKENS", 48)
    config = tiny.CONFIGS[name]
    tensors, prompts = tiny.write(tmp_path, config), [PROMPT, [3], list(range(43))]
    want = [reference.greedy(config, tensors, prompt, 5) for prompt in prompts]
    assert models.generate_batch(models.load(tmp_path), prompts, 5) == want


def test_each_text_of_a_batch_stops_by_itself(llama, greedy):
    other = greedy_after([7], 8)
    stop = next(token for token in greedy[2:] if token not in other)
    want = [greedy[: greedy.index(stop)], other]
    assert models.generate_batch(llama, [PROMPT, [7]], 8, stop=[stop]) == want
    assert models.generate_batch(llama, [PROMPT, [7]], 8, stop=[greedy[0], other[0]]) == [[], []]
    assert models.generate_batch(llama, [PROMPT, [7]], 0) == [[], []]
    assert models.generate_batch(llama, [], 8) == []


def test_equal_prompts_are_sampled_independently(llama):
    ht.random.seed(0)
    first, second = models.generate_batch(llama, [PROMPT, PROMPT], 8, sampler=Sampler(2.0))
    assert first != second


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
        (Sampler(1.0, min_p=0.3), [0, 0.4, 0, 0.25, 0.2]),
        (Sampler(0.5, min_p=0.3), [0, 0.4**2, 0, 0.25**2, 0]),
        (Sampler(1.0, top_p=0.9, min_p=0.6), [0, 0.4, 0, 0.25, 0]),
        (Sampler(1.0, min_p=1.0), [0, 1, 0, 0, 0]),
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
    for settings in ({"min_p": 1.5}, {"repetition_penalty": 0}, {"repetition_penalty": np.nan}):
        with pytest.raises(ValueError, match="must be"):
            Sampler(**settings)
    with pytest.raises(ValueError, match="needs `seen`"):
        Sampler(repetition_penalty=2.0)(ht.ones((1, 3)))
    with pytest.raises(ht.DTypeError, match="a cache holds"):
        models.generate(llama, PROMPT, 1, cache_dtype="float16")
    with pytest.raises(ValueError, match=r"prompts\[1\]: the prompt is empty"):
        models.generate_batch(llama, [PROMPT, []], 1)
    with pytest.raises(IndexError, match=r"prompts\[0\]: token -1 is outside"):
        models.generate_batch(llama, [[-1]], 1)
    with pytest.raises(TypeError, match=r"prompts\[0\] must be token numbers"):
        models.generate_batch(llama, ["Once"], 1)
    with pytest.raises(TypeError, match="a list of prompts"):
        models.generate_batch(llama, PROMPT, 1)
