"""Downloads, from a mock of Hugging Face on the loopback interface."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError

import hesper_typed as ht
from hesper_typed import models
from hesper_typed.cli.main import main
from hesper_typed.runtime import backend
from tests.models import tiny, to_gguf


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        data = self.server.files.get(self.path.rpartition("/")[2])
        self.send_response(404 if data is None else 200)
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        self.send_header("Content-Length", str(len(data or b"")))
        self.end_headers()
        return data or b""

    def do_GET(self):
        if "/resolve/" in self.path:
            self.server.downloads.append(self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.downloads = {}, []
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def room(monkeypatch):
    def limit(most):
        monkeypatch.setattr(backend.executor(), "has_room", lambda nbytes: nbytes <= most)

    return limit


def test_a_gguf_file_is_downloaded_only_if_it_fits(hub, room, tmp_path, capsys):
    tiny.write(tmp_path, tiny.LLAMA)
    hub.files["m.gguf"] = data = to_gguf.convert(tmp_path, tmp_path / "m.gguf").read_bytes()
    room(len(data) // 2)
    with pytest.raises(ht.DeviceError, match=r"the model owner/name/m\.gguf needs"):
        models.load("owner/name/m.gguf")
    assert main(["generate", "owner/name/m.gguf", "--prompt", "x"]) == 1
    assert "m.gguf needs" in capsys.readouterr().err
    assert hub.downloads == []
    room(len(data))
    assert models.load("owner/name/m.gguf").vocab == tiny.VOCAB
    assert len(hub.downloads) == 1


def test_its_tokenizer_needs_no_room(hub, room, tmp_path):
    tiny.write(tmp_path, tiny.LLAMA)
    hub.files["m.gguf"] = to_gguf.convert(tmp_path, tmp_path / "m.gguf").read_bytes()
    room(0)
    assert models.load_tokenizer("owner/name/m.gguf").encode("the") == [83, 256]


def test_the_parts_of_a_model_count_together(hub, room):
    hub.files |= {f"m-0000{part}-of-00003.gguf": bytes(1000) for part in (1, 2, 3)}
    room(2999)
    with pytest.raises(ht.DeviceError, match="needs"):
        models.load("owner/name/m-00001-of-00003.gguf")
    del hub.files["m-00003-of-00003.gguf"]
    with pytest.raises(FileNotFoundError, match=r"m-00003-of-00003\.gguf was not found"):
        models.load("owner/name/m-00001-of-00003.gguf")
    assert hub.downloads == []


def test_a_revision_is_asked_for_by_name(hub, tmp_path):
    tiny.write(tmp_path, tiny.LLAMA)
    hub.files["m.gguf"] = to_gguf.convert(tmp_path, tmp_path / "m.gguf").read_bytes()
    assert models.load("owner/name/m.gguf", revision="v2").vocab == tiny.VOCAB
    assert hub.downloads == ["/owner/name/resolve/v2/m.gguf"]
    with pytest.raises(ValueError, match="is on disk, and only a repository has a revision"):
        models.load_tokenizer(tmp_path, revision="v2")


def test_offline_a_snapshot_serves_with_only_the_files_that_are_read(hub, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise LocalEntryNotFoundError("The snapshot lacks vocab.json.")

    cache = tmp_path / "hub" / "models--owner--name"
    for revision, layers in (("main", 2), ("v1", 1)):
        (cache / "snapshots" / (commit := str(layers) * 40)).mkdir(parents=True)
        tiny.write(cache / "snapshots" / commit, tiny.LLAMA | {"num_hidden_layers": layers})
        (cache / "refs").mkdir(exist_ok=True)
        (cache / "refs" / revision).write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert len(models.load("owner/name", revision="v1").layers) == 1
    # The client refuses so once it has cached the repository's list of files.
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    assert len(models.load("owner/name").layers) == 2
    assert len(models.load("owner/name", revision="v1").layers) == 1
    with pytest.raises(OSError, match="cannot be downloaded"):
        models.load("owner/name", revision="v3")
