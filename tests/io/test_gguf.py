import struct

import gguf
import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.io import gguf_file
from tests.models.to_gguf import finish

Kind = gguf.GGMLQuantizationType
BLOCKS = [
    "BF16",
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "TQ2_0",
]
REPACKED = ["TQ1_0", "MXFP4", "NVFP4", *(kind.name for kind in Kind if kind.name[:2] == "IQ")]
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    writer.add_array("words", ["a", "", "é"])
    writer.add_array("numbers", [1, 2, 3])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    finish(writer)
    return path


def random_blocks(kind, rows, count):
    """Rows of `count` blocks. Any bytes are a block, and these have moderate scales."""
    nbytes = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(0).integers(0, 256, (40 * rows * count, nbytes), np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    return blocks[(peaks > 1e-2) & (peaks < 1e2)][: rows * count].reshape(rows, -1).copy()


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_decode_as_gguf_decodes_them_and_stay_packed(name, tmp_path):
    blocks = random_blocks(Kind[name], rows=5, count=3)
    want = gguf.dequantize(blocks, Kind[name])
    weight = ht.load(write(tmp_path / "my é.GGUF", {"w": (blocks, Kind[name])}))["w"]
    assert (weight.shape, weight.dtype) == (want.shape, ht.float32)
    np.testing.assert_allclose(weight.numpy(), want, rtol=1e-6, atol=1e-6)

    embedding = nn.Embedding(*want.shape).load_state_dict({"weight": weight})
    np.testing.assert_allclose(embedding(ht.asarray([4, 1])).numpy(), want[[4, 1]], atol=1e-5)
    linear = nn.Linear(*want.shape[::-1], bias=False).load_state_dict({"weight": weight})
    x = np.random.default_rng(1).uniform(-1, 1, (2, want.shape[1])).astype(np.float32)
    error = np.abs(linear(ht.asarray(x)).numpy() - x @ want.T)
    assert (error <= np.abs(want).sum(axis=1) / 254).all()
    ht.eval(linear.weight)
    assert blocks.nbytes <= linear.weight.nbytes <= blocks.nbytes + 2 * len(blocks)


@pytest.mark.parametrize("name", REPACKED)
def test_other_blocks_are_repacked_exactly(name, tmp_path, monkeypatch):
    monkeypatch.setattr(gguf_file, "_REPACKED_AT_ONCE", 7 * 256)
    nbytes = gguf.GGML_QUANT_SIZES[Kind[name]][1]
    blocks = np.random.default_rng(0).integers(0, 256, (400, nbytes), np.uint8)
    blocks[0] = 0
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.dequantize(blocks, Kind[name])).max(axis=1)
    blocks = blocks[(peaks < 1e30) & ((peaks > 1e-30) | (peaks == 0))][:210].reshape(2, 35, -1)
    want = gguf.dequantize(blocks, Kind[name])
    weight = ht.load(write(tmp_path / "x.gguf", {"w": (blocks, Kind[name])}))["w"]
    np.testing.assert_array_equal(weight.numpy(), want, strict=True)
    assert weight.nbytes <= want.size * (0.27 if name == "TQ1_0" else 1.25)


def test_blocks_that_cannot_be_repacked_are_named(tmp_path):
    path = write(tmp_path / "x.gguf", {"w": (np.full((1, 18), 255, np.uint8), Kind.IQ4_NL)})
    with pytest.raises(ValueError, match="IQ4_NL tensor 'w': its blocks hold NaN"):
        ht.load(path)


@pytest.mark.parametrize("endianess", gguf.GGUFEndian)
def test_plain_tensors_and_metadata(endianess, tmp_path):
    arrays = {"single": MATRIX, "half": MATRIX.astype(np.float16), "int": np.int32([1, -2])}
    tensors = {name: (array.copy(), None) for name, array in arrays.items()}
    path = write(tmp_path / "x.gguf", tensors, endianess=endianess)
    loaded = ht.load(path)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name].numpy(), array, strict=True)
    want = {"general.architecture": "test", "words": ["a", "", "é"], "numbers": [1, 2, 3]}
    assert ht.load_metadata(path) == want


def test_other_block_types_are_refused_by_name(tmp_path):
    path = write(
        tmp_path / "x.gguf",
        {"w": (np.zeros((1, gguf.GGML_QUANT_SIZES[Kind.Q8_1][1]), np.uint8), Kind.Q8_1)},
    )
    with pytest.raises(ValueError, match="tensor 'w' has the block type Q8_1"):
        ht.load(path)
    known, unknown = (struct.pack("<QQI", 32, 1, number) for number in (Kind.Q8_1, 99))
    path.write_bytes(path.read_bytes().replace(known, unknown))
    with pytest.raises(ValueError, match="block type number 99"):
        ht.load(path)
    blocks = {"w": (np.zeros((1, 34), np.uint8), Kind.Q8_0)}
    with pytest.raises(ValueError, match="Q8_0 in a big-endian file"):
        ht.load(write(tmp_path / "big.gguf", blocks, endianess=gguf.GGUFEndian.BIG))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data = write(tmp_path / "x.gguf", {"w": (np.ones(8, np.float32), None)}).read_bytes()
    for length in range(1, len(data)):
        (path := tmp_path / f"{length}.gguf").write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            ht.load(path)


def test_a_header_damaged_anywhere_loads_or_is_refused(tmp_path):
    data = write(tmp_path / "x.gguf", {"w": (MATRIX, None)}).read_bytes()
    refused = 0
    for at in range(4, len(data) - 32):
        (path := tmp_path / f"{at}.gguf").write_bytes(data[:at] + b"\xff" + data[at + 1 :])
        try:
            ht.load(path)
        except ValueError as error:
            assert str(error).startswith("cannot load")
            refused += 1
    assert refused > len(data) / 2


def text(value):
    return struct.pack("<Q", len(value)) + value


def by_hand(keys=(), tensors=(), data=bytes(96), version=3, alignment=32):
    """What the package will not write. A key is a name, a type and bytes."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    for name, kind, value in keys:
        header += text(name) + struct.pack("<I", gguf.GGUFValueType[kind]) + value
    for name, sizes, kind, offset in tensors:
        layout = f"<I{len(sizes)}QIQ"
        header += text(name) + struct.pack(layout, len(sizes), *sizes, Kind[kind], offset)
    return header + bytes(-len(header) % alignment) + data


def array(kind, count):
    return struct.pack("<IQ", gguf.GGUFValueType[kind], count)


@pytest.mark.parametrize("version", [2, 3])
def test_all_that_the_specification_allows(version, tmp_path):
    nested = array("ARRAY", 2) + array("INT8", 2) + b"\x01\xff" + array("STRING", 1) + text(b"a")
    keys = [
        (b"general.alignment", "UINT32", struct.pack("<I", 24)),
        (b"nested", "ARRAY", nested),
        (b"none", "ARRAY", array("STRING", 0)),
        (b"flag", "BOOL", b"\x01"),
        (b"large", "UINT64", b"\xff" * 8),
    ]
    tensors = [(b"w", (3, 2), "F32", 24), (b"one", (), "BF16", 0), (b"empty", (32, 0), "Q8_0", 0)]
    data = b"\x20\xc0".ljust(24, b"\0") + MATRIX.tobytes()
    (path := tmp_path / "x").write_bytes(by_hand(keys, tensors, data, version, alignment=24))
    want = {"nested": [[1, -1], ["a"]], "none": [], "flag": True, "large": 2**64 - 1}
    assert ht.load_metadata(path) == {"general.alignment": 24, **want}
    loaded = {name: tensor.tolist() for name, tensor in ht.load(path).items()}
    assert loaded == {"w": MATRIX.tolist(), "one": -2.5, "empty": []}


BAD_HEADERS = {
    "version 1 is not supported": by_hand(version=1),
    "the key 'a' twice": by_hand([(b"a", "BOOL", b"\0")] * 2),
    "neither 0 nor 1": by_hand([(b"a", "BOOL", b"\2")]),
    "not UTF-8": by_hand([(b"a", "STRING", text(b"\xe9"))]),
    "nested more than": by_hand([(b"a", "ARRAY", array("ARRAY", 1) * 5000)]),
    "calls for at least 1,152,921": by_hand([(b"a", "ARRAY", array("STRING", 2**60))]),
    "alignment is 0": by_hand([(b"general.alignment", "UINT32", bytes(4))]),
    "the tensor 'w' twice": by_hand(tensors=[(b"w", (1,), "F32", 0), (b"w", (1,), "F32", 32)]),
    "'v' and 'w' overlap": by_hand(tensors=[(b"v", (9,), "F32", 0), (b"w", (1,), "F32", 32)]),
    "start on a multiple of 32": by_hand(tensors=[(b"w", (1,), "F32", 4)]),
    "not whole Q8_0 blocks": by_hand(tensors=[(b"w", (16, 2), "Q8_0", 0)]),
    "truncated or damaged": by_hand(tensors=[(b"w", (2**32, 2**32), "F32", 0)]),
    "quantization_version 1": by_hand(
        [(b"general.quantization_version", "UINT8", b"\1")], [(b"w", (32,), "Q4_0", 0)]
    ),
}


@pytest.mark.parametrize("problem", BAD_HEADERS)
def test_what_the_specification_forbids_is_refused_by_name(problem, tmp_path):
    (tmp_path / "x").write_bytes(BAD_HEADERS[problem])
    with pytest.raises(ValueError, match=problem):
        ht.load(tmp_path / "x")
