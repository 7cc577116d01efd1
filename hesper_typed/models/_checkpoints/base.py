"""`Checkpoint`, the interface to a published model's config, tensors and tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Final

from hesper_typed.io.stored import StoredTensor
from hesper_typed.models._architectures import bitnet, gemma4_config, gpt2, llama, qwen
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family
from hesper_typed.models._tokenization.tokenizer import Tokenizer

FAMILIES: Final = (
    gpt2.FAMILY,
    llama.FAMILY,
    qwen.FAMILY,
    bitnet.FAMILY,
    gemma4_config.FAMILY,
)

HARMLESS_OPTIONS: Final = "|".join(
    [
        r"_.*|.*version|architectures|name_or_path|model_name|unsloth_\w+|transformers\.js_config",
        # Training.
        r"\w*dropout\w*|\w+_pdrop|initializer_range|gradient_checkpointing|id2label|label2id",
        r"num_labels|problem_type|finetuning_task|chunk_size_feed_forward",
        # How transformers runs a model.
        r"(torch_)?dtype|use_cache|cache_implementation|attn_implementation|torchscript",
        r"use_bfloat16|return_dict\w*|output_(attentions|hidden_states|past|scores)",
        # The tokenizer, and defaults for generating, which is not the model's to decide.
        r"\w+_token_(ids?|index)|tokenizer_class|task_specific_params|do_sample|(max|min)_length",
        r"temperature|top_[kp]|typical_p|\w+_penalty|num_(beams|beam_groups|return_sequences)",
        r"early_stopping|\w*no_repeat_ngram_size|remove_invalid_values|is_decoder",
        r"bad_words_ids|(begin_)?suppress_tokens|tie_encoder_decoder|tf_legacy_loss",
    ]
)
"""The options that do not change what a model computes."""


class Checkpoint(ABC):
    """A pretrained model's files. Opening one reads no weights, so that validation is quick."""

    name: str

    @abstractmethod
    def options(self, ignored: Collection[str]) -> Options:
        """The options of `config.json`, or their equivalents."""

    @abstractmethod
    def tensors(self, family: Family) -> dict[str, StoredTensor]:
        """The tensors, under the model's names and in its layouts. This may download them."""

    @abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    def packed_bytes(self) -> int | None:
        """The size of the weights, if they go to the device as they are in the file."""
        return None
