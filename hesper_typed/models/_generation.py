"""Text generation for one prompt or a batch: the arguments' checks, and stop tokens."""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence

import hesper_typed as ht
from hesper_typed.models._core.decoding import decode
from hesper_typed.models._core.kv_cache import require_cache_dtype
from hesper_typed.models._core.language_model import LanguageModel
from hesper_typed.models._core.sampling import Sampler
from hesper_typed.models._tokenization.tokenizer import as_tokens, require_in_vocabulary


def generate(
    model: LanguageModel,
    prompt: Sequence[int],
    count: int,
    *,
    sampler: Sampler | None = None,
    stop: Collection[int] = (),
    cache_dtype: ht.DType | None = None,
) -> Iterator[int]:
    """Yields the tokens that follow a prompt, one at a time.

    Args:
        model: What `load` gave.
        prompt: Token numbers, at least one, as from `Tokenizer.encode`.
        count: The most tokens to yield.
        sampler: How each token is chosen. The default is greedy.
        stop: Tokens that end the text and are not yielded, such as `Tokenizer.stop_tokens`.
        cache_dtype: `ht.float16` halves the memory of the key-value cache.

    Raises:
        ValueError: The prompt is empty, or with `count` more exceeds `model.context`. This is
            raised by the call, before any iteration.
        IndexError: A token is outside the vocabulary.

    Example:
        ```python
        name = "distilbert/distilgpt2"
        model, tokenizer = models.load(name), models.load_tokenizer(name)
        prompt = tokenizer.encode("Once upon a time", context=model.context)
        tokens = models.generate(model, prompt, 20)
        print(tokenizer.decode(tokens))
        ```
    """
    tokens, stops = as_tokens(prompt, "prompt"), set(as_tokens(stop, "stop"))
    require_fit(model, tokens, operator.index(count))
    require_cache_dtype(cache_dtype)
    steps = decode(model, [tokens], count, sampler or Sampler(), cache_dtype)
    return _until_stop(steps, stops)


def generate_batch(
    model: LanguageModel,
    prompts: Iterable[Sequence[int]],
    count: int,
    *,
    sampler: Sampler | None = None,
    stop: Collection[int] = (),
    cache_dtype: ht.DType | None = None,
) -> list[list[int]]:
    """The tokens that follow each of several prompts, which are decoded together.

    Greedy decoding gives each prompt what `generate` gives it alone, unless rounding decides a near
    tie. A sampler draws for each prompt independently, so equal prompts get different texts. Every
    prompt costs as much time and cache as the longest.

    Args:
        model: What `load` gave.
        prompts: The token numbers of each prompt, at least one. Their lengths may differ.
        count: The most tokens for each prompt.
        sampler: How each token is chosen. The default is greedy.
        stop: Tokens that end a text and are left out of it. The other texts go on.
        cache_dtype: `ht.float16` halves the memory of the key-value cache.

    Raises:
        ValueError: A prompt is empty, or with `count` more exceeds `model.context`.
        IndexError: A token is outside the vocabulary.

    Example:
        ```python
        name = "distilbert/distilgpt2"
        model, tokenizer = models.load(name), models.load_tokenizer(name)
        prompts = [tokenizer.encode(text) for text in ("Hello", "Once upon a time")]
        for tokens in models.generate_batch(model, prompts, 20, stop=tokenizer.stop_tokens):
            print(tokenizer.decode(tokens))
        ```
    """
    rows, stops, count = [], set(as_tokens(stop, "stop")), operator.index(count)
    require_cache_dtype(cache_dtype)
    for number, prompt in enumerate(prompts):
        if not isinstance(prompt, Iterable):
            raise TypeError("prompts must be a list of prompts; for one prompt, use `generate`")
        rows.append(as_tokens(prompt, f"prompts[{number}]"))
        try:
            require_fit(model, rows[-1], count)
        except (ValueError, IndexError) as error:
            raise type(error)(f"prompts[{number}]: {error}") from None
    texts: list[list[int]] = [[] for _ in rows]
    unfinished = list(range(len(rows)))
    for tokens in decode(model, rows, count, sampler or Sampler(), cache_dtype):
        if not (unfinished := [row for row in unfinished if tokens[row] not in stops]):
            break
        for row in unfinished:
            texts[row].append(tokens[row])
    return texts


def require_fit(model: LanguageModel, prompt: Sequence[int], count: int) -> None:
    """Raises unless the model can add `count` tokens to `prompt`. It needs no weights."""
    if len(prompt) == 0:
        raise ValueError("the prompt is empty")
    if count < 0:
        raise ValueError(f"cannot generate {count} tokens")
    if len(prompt) + count > model.context:
        raise ValueError(
            f"a prompt of {len(prompt)} tokens and {count} more exceed the model's context "
            f"length of {model.context}"
        )
    require_in_vocabulary(prompt, model.vocab)


def _until_stop(steps: Iterable[list[int]], stop: Collection[int]) -> Iterator[int]:
    for (token,) in steps:
        if token in stop:
            return
        yield token
