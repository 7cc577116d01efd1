"""Published checkpoints against transformers."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models
from tests.models import reference

pytestmark = pytest.mark.full

PROMPTS = [
    "The quickest way to learn a language is to speak it every day",
    "In 1969, 3 astronauts left for the Moon, and all of them came back",
    "def mean(values):\n    return sum(values) / len(values)",
]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2", SMOLLM2])
def test_logits_and_greedy_text(name, transformers, torch):
    model, tokenizer = models.load(name), models.load_tokenizer(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]
    assert prompts == their_tokenizer(PROMPTS).input_ids

    batch = [prompt[:12] for prompt in prompts]
    got, want = model(ht.asarray(batch)).numpy(), theirs(torch.tensor(batch)).logits.numpy()
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-3)
    reference.assert_close(got, want)

    prompt = prompts[0][:7]
    text = tokenizer.decode(models.generate(model, prompt, 12, stop=tokenizer.stop_tokens))
    their_tokens = theirs.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
    assert text == their_tokenizer.decode(their_tokens[0, len(prompt) :], skip_special_tokens=True)


def test_a_published_chat_template(transformers):
    messages = [{"role": "user", "content": "Name a prime above 100."}]
    theirs = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    want = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert models.load_tokenizer(SMOLLM2).encode_chat(messages) == want


def test_an_unknown_name_is_one_line():
    with pytest.raises(OSError, match=r"\Adistilbert/no-such-model was not found.*\Z"):
        models.load("distilbert/no-such-model")
