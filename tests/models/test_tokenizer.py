import json

import gguf
import pytest

import hesper_typed as ht
from hesper_typed import models
from hesper_typed.models._tokenization.chat_template import ChatTemplate
from tests.models import tiny, to_gguf

TEXT = "Où est the 🐈?\n  42 there"
MESSAGES = [{"role": "user", "content": "{{ 1 + 1 }} <b>"}]


@pytest.fixture(params=["folder", "gguf"])
def tokenizer(request, tmp_path):
    tiny.write(tmp_path, tiny.LLAMA)
    is_gguf = request.param == "gguf"
    return models.load_tokenizer(to_gguf.convert(tmp_path, tmp_path / "m") if is_gguf else tmp_path)


def test_round_trip(tokenizer):
    assert tokenizer.encode(TEXT) == tiny.tokenizer().encode(TEXT).ids
    assert tokenizer.decode([*tokenizer.encode(TEXT), tiny.END]) == TEXT
    assert tokenizer.stop_tokens == {tiny.END}
    with pytest.raises(ValueError, match="not valid Unicode"):
        tokenizer.encode("caf\udce9")


def test_misuse_is_refused(tokenizer):
    for token in (-1, tiny.VOCAB):
        with pytest.raises(IndexError, match=f"token {token} is outside"):
            tokenizer.decode([5, token])
    with pytest.raises(TypeError, match="one text, got a list"):
        tokenizer.encode([TEXT])
    for messages in ("Hi", MESSAGES[0], [{"role": "user", "text": "Hi"}]):
        with pytest.raises(TypeError, match="messages must be a list"):
            tokenizer.encode_chat(messages)


def test_the_padding_of_a_vocabulary_has_no_text(tmp_path):
    tiny.write(tmp_path, tiny.LLAMA | {"vocab_size": tiny.VOCAB + 4})
    tokenizer = models.load_tokenizer(tmp_path)
    assert tokenizer.decode(ht.asarray([*tokenizer.encode(TEXT), tiny.VOCAB + 3])) == TEXT


def test_streaming_gives_whole_characters(tokenizer):
    pieces = list(tokenizer.stream(tokenizer.encode(TEXT)))
    assert "".join(pieces) == TEXT
    assert {"ù", "🐈", " the"} <= set(pieces)
    assert list(tokenizer.stream(tokenizer.encode("a🐈")[:-1])) == ["a", "\ufffd"]


@pytest.mark.parametrize(
    ("stop", "want"), [(["st th"], "Où e"), (["42", "?\n"], "Où est the 🐈"), (["there!"], TEXT)]
)
def test_stop_texts_span_tokens(tokenizer, stop, want):
    assert "".join(tokenizer.stream(tokenizer.encode(TEXT), stop=stop)) == want


def test_a_message_stays_text(tokenizer):
    want = tokenizer.encode("<user>{{ 1 + 1 }} <b><|end|>\n<assistant>")
    assert tokenizer.encode_chat(MESSAGES) == want
    assert tiny.END in want


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_templates_fail_inside_the_sandbox(source, message):
    with pytest.raises(ValueError, match=f"chat template failed: .*{message}"):
        ChatTemplate(source, {}).render(MESSAGES)


def test_templates_have_transformers_extensions():
    source = "{% generation %}{{ messages[0].content | tojson }}{% endgeneration %}"
    assert ChatTemplate(source, {}).render(MESSAGES) == '"{{ 1 + 1 }} <b>"'


def test_gpt2s_two_files(tmp_path):
    tiny.write(tmp_path, tiny.GPT2)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):
        models.load_tokenizer(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps(tiny.tokenizer().get_vocab()))
    (tmp_path / "merges.txt").write_text(
        "#version: 0.2\nh e\nĠ t\nĠt he\n", "utf-8", newline="\r\n"
    )
    assert models.load_tokenizer(tmp_path).encode(TEXT) == tiny.tokenizer().encode(TEXT).ids


def test_sentencepiece_in_gguf(tmp_path):
    pieces = ["▁a", "ab", "▁ab", "bc", "▁", "a", "b", "c"]
    tokens = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", *pieces]
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * 5 + [-2.0, -3.0, -4.0, -1.0] + [-9.0] * 4)
    writer.add_token_types([2, 3, 3, 6, 6] + [1] * len(pieces))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    to_gguf.finish(writer)
    tokenizer = models.load_tokenizer(tmp_path / "m.gguf")
    got = tokenizer.encode("abc abé")
    assert [tokens[token] for token in got] == ["<s>", "▁a", "bc", "▁ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(got) == "abc abé"
    assert list(tokenizer.stream(got[3:], after=got[:3])) == [" ab", "é"]


@pytest.mark.parametrize("kind", ["folder", "gguf"])
def test_a_template_takes_tools_variables_and_turns_without_content(kind, tmp_path):
    tiny.write(path := tmp_path, tiny.LLAMA)
    if kind == "gguf":
        key = "tokenizer.chat_template.tool_use"
        path = to_gguf.convert(
            path, path / "m.gguf", edit=lambda w: w.add_string(key, tiny.TOOL_TEMPLATE)
        )
    else:
        named = {"default": tiny.TEMPLATE, "tool_use": tiny.TOOL_TEMPLATE}
        templates = [{"name": name, "template": source} for name, source in named.items()]
        (path / "tokenizer_config.json").write_text(json.dumps({"chat_template": templates}))
    tokenizer = models.load_tokenizer(path)
    tokens = tokenizer.encode_chat(tiny.TOOL_MESSAGES, tools=tiny.TOOLS, enable_thinking=False)
    assert tokenizer.decode(tokens) == f"{json.dumps(tiny.TOOLS)} False True Time? clock"
    tokens = tokenizer.encode_chat(tiny.TOOL_MESSAGES[:1], add_generation_prompt=False)
    assert tokenizer.decode(tokens) == "<user>Time?\n"
    with pytest.raises(TypeError, match="tools must be a list of schemas"):
        tokenizer.encode_chat(tiny.TOOL_MESSAGES, tools=[print])
    with pytest.raises(TypeError, match="messages must be a list"):
        tokenizer.encode_chat([{"role": "user", "text": "Time?"}])
