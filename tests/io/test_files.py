import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import hesper_typed as ht
from hesper_typed.io import files

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
ARRAYS = {
    "layer.weight": MATRIX,
    "halves": np.array([1.5, -np.inf, np.nan], np.float16),
    "größe": np.array(-7, np.int32),
    "bits": np.array([2**32 - 1], np.uint32),
    "mask": np.array([[True], [False], [True]]),
    "empty": np.zeros((2, 0), np.float32),
}


def assert_same(tensors, arrays):
    assert tensors.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(np.asarray(tensors[name]), array, strict=True)


def safetensors_bytes(data, dtype="F32", shape=(1,)):
    text = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}})
    return len(text).to_bytes(8, "little") + text.encode() + data


def zip_bytes(name, data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_round_trip_and_other_readers(tmp_path):
    path = tmp_path / "mes poids é.SAFETENSORS"
    ht.save(path, {name: ht.asarray(x) for name, x in ARRAYS.items()}, metadata={"step": "3"})
    assert_same(ht.load(str(path)), ARRAYS)
    assert_same(load_file(path), ARRAYS)
    assert ht.load_metadata(path) == {"step": "3"}


def test_views_results_and_nothing_are_saved(tmp_path):
    x = ht.asarray(MATRIX)
    ht.save(tmp_path / "x", {"t": x.T, "twice": x + x, "row": x[1]})
    assert_same(ht.load(tmp_path / "x"), {"t": MATRIX.T, "twice": 2 * MATRIX, "row": MATRIX[1]})
    ht.save(tmp_path / "x", {})
    assert ht.load(tmp_path / "x") == ht.load_metadata(tmp_path / "x") == {}


def test_loaded_tensors_outlive_their_file(tmp_path):
    save_file({"x": MATRIX}, path := tmp_path / "x")
    loaded = ht.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(loaded, {"x": MATRIX})


def test_other_widths_convert(tmp_path):
    arrays = {"f": np.array([0.5]), "i": np.array([-(2**31)]), "b": np.array([-3], np.int8)}
    save_file(arrays, tmp_path / "x")
    want = {"f": np.float32([0.5]), "i": np.int32([-(2**31)]), "b": np.int32([-3])}
    assert_same(ht.load(tmp_path / "x"), want)
    save_file({"huge": np.array([2**40])}, tmp_path / "x")
    with pytest.raises(ValueError, match="tensor 'huge'"):
        ht.load(tmp_path / "x")


@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (0, 2)])
def test_bfloat16_loads_as_float32(shape, tmp_path):
    want = np.resize(np.float32([-2.5, 2.0**100, np.inf]), shape)
    data = (want.view(np.uint32) >> 16).astype("<u2").tobytes()
    (tmp_path / "x").write_bytes(safetensors_bytes(data, "BF16", shape))
    assert_same(ht.load(tmp_path / "x"), {"x": want})
    opaque = np.frombuffer(data, "V2").reshape(shape)
    np.savez(tmp_path / "x.npz", x=opaque, transposed=opaque.T)
    assert_same(ht.load(tmp_path / "x.npz"), {"x": want, "transposed": want.T})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save, tmp_path):
    others = {"fortran": np.asfortranarray(MATRIX), "big": MATRIX.astype(">f8")}
    with (path := tmp_path / "A.NPZ").open("wb") as file:
        save(file, **ARRAYS, **others)
    assert_same(ht.load(path), ARRAYS | {"fortran": MATRIX, "big": MATRIX})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(version, tmp_path):
    np.lib.format.write_array(buffer := io.BytesIO(), MATRIX, version)
    (tmp_path / "x").write_bytes(zip_bytes("a/b.npy", buffer.getvalue()))
    assert_same(ht.load(tmp_path / "x"), {"a/b": MATRIX})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_damaged_anywhere_is_right_or_refused(save, tmp_path):
    # Longer than one buffer of the zip reader, which would verify all of it unasked.
    array = np.zeros((9, 999), np.float32)
    save(buffer := io.BytesIO(), x=array)
    data = buffer.getvalue()
    for at in {*range(4, 200), *range(len(data) - 90, len(data))}:
        for flip in (0x01, 0xFF):
            (tmp_path / "x").write_bytes(data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :])
            try:
                tensors = ht.load(tmp_path / "x")
            except ValueError as error:
                assert str(error).startswith("cannot load")
            else:
                assert_same(tensors, {"x": array})


TWICE = b'{"x":%s,"x":%s}' % ((b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}',) * 2)
ABSURD = npy_bytes(MATRIX).replace(b"3), }" + b" " * 12, b"3000000000000), }")
BAD_FILES = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "is a pickle": pickle.dumps({"x": 1}),
    "PyTorch checkpoint, which is a pickle": zip_bytes("archive/data.pkl", pickle.dumps({})),
    "'x' is a pickle of Python objects": zip_bytes("x.npy", npy_bytes(np.array([{}]))),
    "'x' has the dtype complex128": zip_bytes("x.npy", npy_bytes(np.array([1j]))),
    "not an .npz archive": zip_bytes("notes.txt", "hello"),
    "archive is truncated": zip_bytes("x.npy", npy_bytes(MATRIX))[:-30],
    "claims the shape": zip_bytes("x.npy", ABSURD),
    r"shape \(1, 3\)": zip_bytes("x.npy", npy_bytes(MATRIX).replace(b"(2, 3)", b"(1, 3)")),
    "header of array 'x' is damaged": zip_bytes("x.npy", npy_bytes(MATRIX).replace(b"}", b"(")),
    "the key 'x' twice": len(TWICE).to_bytes(8, "little") + TWICE,
    "from before GGUF": b"tjgg" + bytes(60),
    "single .npy array": npy_bytes(MATRIX),
    "web page": b"<!DOCTYPE html><html></html>",
    "not a safetensors, .npz or GGUF": b"\x89PNG" + bytes(60),
    "safetensors file is truncated": safetensors_bytes(bytes(4))[:-1],
    "truncated or damaged": safetensors_bytes(bytes(4), shape=(2**40, 2**40)),
    "header too large": (2**60).to_bytes(8, "little") + b"{}",
    "'x' has the dtype F8_E4M3": safetensors_bytes(bytes(1), "F8_E4M3"),
}


@pytest.mark.parametrize("problem", BAD_FILES)
def test_bad_files_are_refused_by_name(problem, tmp_path):
    (path := tmp_path / "weights.safetensors").write_bytes(BAD_FILES[problem])
    with pytest.raises(ValueError, match=rf"\Acannot load .*weights.safetensors: .*{problem}.*\Z"):
        ht.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    ht.save(path := tmp_path / "x", {"x": ht.asarray(MATRIX)})
    monkeypatch.setattr(files, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space left"):
        ht.save(path, {"y": ht.ones((1,))})
    assert_same(ht.load(path), {"x": MATRIX})
    assert list(tmp_path.iterdir()) == [path]


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    ht.save(path := tmp_path / "x", {"x": ht.asarray(MATRIX)})
    monkeypatch.setattr(os, "access", lambda *_: False)  # A mode would not stop root.
    with pytest.raises(PermissionError, match="it is read-only"):
        ht.save(path, {})
    assert_same(ht.load(path), {"x": MATRIX})


def test_a_file_in_use_is_named_and_no_draft_is_left(tmp_path, monkeypatch):
    def as_on_windows(draft, target):
        raise PermissionError(13, "Access is denied", str(draft))

    monkeypatch.setattr(type(tmp_path), "replace", as_on_windows)
    with pytest.raises(PermissionError, match=r"Access is denied: .*weights'"):
        ht.save(tmp_path / "weights", {})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of mappings")
def test_a_loaded_file_does_not_stay_mapped(tmp_path):
    """Windows could not replace it, as a resumed run does with its checkpoint."""
    ht.save(path := tmp_path / "x", {"x": ht.asarray(MATRIX)})
    loaded = ht.load(path), ht.load_metadata(path)
    with open("/proc/self/maps") as mappings:
        assert str(path) not in mappings.read()
    assert_same(loaded[0], {"x": MATRIX})


@pytest.mark.skipif(os.name != "posix", reason="modes and links are POSIX's")
def test_save_keeps_links_and_permissions(tmp_path):
    (usual := tmp_path / "usual").touch()
    ht.save(path := tmp_path / "x", {})
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    (link := tmp_path / "latest").symlink_to(path)
    ht.save(link, {"x": ht.asarray(MATRIX)})
    assert_same(ht.load(path), {"x": MATRIX})
    assert path.stat().st_mode & 0o777 == 0o640


def test_bad_saves(tmp_path):
    x = ht.ones((1,))
    with pytest.raises(TypeError, match="a path, then a dict"):
        ht.save({"x": x}, tmp_path / "x")
    with pytest.raises(TypeError, match="maps 'x' to list"):
        ht.save(tmp_path / "x", {"x": [1.0]})
    with pytest.raises(TypeError, match="maps 'step' to int"):
        ht.save(tmp_path / "x", {"x": x}, metadata={"step": 3})
    with pytest.raises(ValueError, match="reserves the name"):
        ht.save(tmp_path / "x", {"__metadata__": x})
    with pytest.raises(ValueError, match=r"writes safetensors, not \.npz"):
        ht.save(tmp_path / "x.npz", {"x": x})
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        ht.save(tmp_path / "absent" / "x", {"x": x})
    assert list(tmp_path.iterdir()) == []
