"""Tiny random models against transformers."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models
from tests.models import reference, tiny

pytestmark = pytest.mark.full

SHORT = {"original_max_position_embeddings": 8}
SCALINGS = {
    "linear": {"type": "linear", "factor": 3.0},
    "llama3": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0}
    | {"high_freq_factor": 4.0, "original_max_position_embeddings": 32},
    "yarn": {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 24},
    "yarn-attn-factor": {"rope_type": "yarn", "factor": 4.0, "attn_factor": 0.7, **SHORT},
    "yarn-tuned": {"rope_type": "yarn", "factor": 6.0, "beta_fast": 2.0, "beta_slow": 0.25}
    | {"mscale": 1.0, "mscale_all_dim": 0.5, "truncate": False, **SHORT},
    "longrope": {"rope_type": "longrope", "short_factor": [1.0, 1.1, 1.2, 1.3]}
    | {"long_factor": [1.5, 2.0, 3.0, 4.0], **SHORT},
    "dynamic": {"rope_type": "dynamic", "factor": 4.0},
    "proportional": {"rope_type": "proportional", "partial_rotary_factor": 0.5},
}


@pytest.fixture
def their_logits(transformers, torch):
    def run(folder):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return model(torch.tensor(tiny.TOKENS)).logits.numpy()

    return run


def our_logits(folder):
    return models.load(folder)(ht.asarray(tiny.TOKENS)).numpy()


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_families_and_their_numpy_reference(name, tmp_path, their_logits):
    tensors = tiny.write(tmp_path, tiny.CONFIGS[name])
    want = their_logits(tmp_path)
    reference.assert_close(our_logits(tmp_path), want)
    reference.assert_close(reference.logits(tiny.CONFIGS[name], tensors, tiny.TOKENS), want)


@pytest.mark.parametrize("name", SCALINGS)
def test_rope_scalings(name, tmp_path, their_logits):
    context = {"max_position_embeddings": 6} if name == "dynamic" else {}
    tiny.write(tmp_path, tiny.LLAMA | {"rope_scaling": SCALINGS[name]} | context)
    reference.assert_close(our_logits(tmp_path), their_logits(tmp_path), 1e-4)


@pytest.mark.parametrize("name", [name for name in tiny.CONFIGS if "-" not in name])
def test_sharded_bfloat16_as_transformers_saves_it(
    name, tmp_path, transformers, torch, their_logits
):
    tiny.write(tmp_path, tiny.CONFIGS[name])
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    model.save_pretrained(saved := tmp_path / "saved", max_shard_size="20KB")
    assert (saved / "model.safetensors.index.json").exists()
    reference.assert_close(our_logits(saved), their_logits(saved), 1e-4)


def test_multimodal_gemma4(tmp_path, transformers, torch):
    torch.manual_seed(0)
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma4Config(
        text_config=tiny.GEMMA4 | {"initializer_range": 0.2},
        vision_config=small | {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8},
        audio_config=small | {"output_proj_dims": 16},
    )
    model = transformers.Gemma4ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path)
    reference.assert_close(our_logits(tmp_path), model(torch.tensor(tiny.TOKENS)).logits.numpy())


def test_unified_gemma4(tmp_path, transformers, torch):
    torch.manual_seed(0)
    text = {
        name: x for name, x in tiny.GEMMA4.items() if not name.endswith(("_input", "model_type"))
    }
    config = transformers.Gemma4UnifiedConfig(
        text_config=text | {"initializer_range": 0.2},
        vision_config={"mm_embed_dim": 16, "output_proj_dims": 16, "mm_posemb_size": 4},
        audio_config={},
    )
    whole = transformers.Gemma4UnifiedForConditionalGeneration(config)
    for model in (whole.eval(), transformers.Gemma4UnifiedForCausalLM(config.text_config).eval()):
        model.save_pretrained(folder := tmp_path / type(model).__name__)
        reference.assert_close(our_logits(folder), model(torch.tensor(tiny.TOKENS)).logits.numpy())


def test_chat_with_tools(tmp_path, transformers):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    theirs.chat_template = {"default": "no tools", "tool_use": tiny.TOOL_TEMPLATE}
    theirs.save_pretrained(tmp_path)
    options = {"tools": tiny.TOOLS, "enable_thinking": False, "add_generation_prompt": False}
    want = theirs.apply_chat_template(tiny.TOOL_MESSAGES, return_dict=False, **options)
    assert models.load_tokenizer(tmp_path).encode_chat(tiny.TOOL_MESSAGES, **options) == want


BATCHED = tiny.CONFIGS | {
    "longrope": tiny.LLAMA | {"rope_scaling": SCALINGS["longrope"]},
    "dynamic": tiny.LLAMA | {"rope_scaling": SCALINGS["dynamic"], "max_position_embeddings": 6},
}


@pytest.mark.parametrize("name", BATCHED)
def test_a_batch_gives_what_transformers_gives_each_prompt(name, tmp_path, transformers, torch):
    tiny.write(tmp_path, BATCHED[name])
    # The first stays within the scalings' trained lengths, and the others start past them.
    prompts = [[8], tiny.TOKENS[0, :9].tolist(), tiny.TOKENS[1].tolist()]

    def alone(prompt):
        # Afresh, as dynamic scaling remembers the longest text that it has seen.
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
        settings = {"max_new_tokens": 6, "do_sample": False, "repetition_penalty": 1.3}
        text = model.generate(torch.tensor([prompt]), eos_token_id=None, **settings)
        return text[0, len(prompt) :].tolist()

    sampler = models.Sampler(repetition_penalty=1.3)
    got = models.generate_batch(models.load(tmp_path), prompts, 6, sampler=sampler)
    assert got == list(map(alone, prompts))


@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral", "qwen3", "gemma4"])
def test_padding_masks(name, tmp_path, transformers, torch):
    tiny.write(tmp_path, tiny.CONFIGS[name])
    mask = np.stack([np.arange(11) >= 4, np.arange(11) < 6])
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    theirs = {"attention_mask": mask.astype(int), "position_ids": (mask.cumsum(1) - 1).clip(0)}
    want = model(torch.tensor(tiny.TOKENS), **{k: torch.tensor(x) for k, x in theirs.items()})
    got = models.load(tmp_path)(ht.asarray(tiny.TOKENS), mask=ht.asarray(mask))
    reference.assert_close(got.numpy()[mask], want.logits.numpy()[mask], 1e-4)


def test_the_sampler_draws_from_their_distribution(transformers, torch):
    logits, text = np.random.default_rng(0).normal(size=(1, 13)).astype(np.float32), [0, 2, 4, 6]
    scores = torch.tensor(logits)
    for processor in (
        transformers.RepetitionPenaltyLogitsProcessor(1.7),
        transformers.TemperatureLogitsWarper(0.8),
        transformers.TopKLogitsWarper(11),
        transformers.TopPLogitsWarper(0.95),
        transformers.MinPLogitsWarper(0.2),
    ):
        scores = processor(torch.tensor([text]), scores)
    want, seen = scores.softmax(-1)[0].numpy(), np.isin(np.arange(13), text)
    ht.random.seed(0)
    sampler = models.Sampler(0.8, top_k=11, top_p=0.95, min_p=0.2, repetition_penalty=1.7)
    draws = sampler(*(ht.asarray(np.tile(x, (20_000, 1))) for x in (logits, seen))).numpy()
    shares = np.bincount(draws, minlength=13) / 20_000
    np.testing.assert_allclose(shares, want, atol=0.012)
    assert ((shares > 0) == (want > 0)).all()
