"""Downloads from Hugging Face into its usual cache."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

_SMALL_FILES: Final = [
    "config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "vocab.json",
    "merges.txt",
    "additional_chat_templates/tool_use.jinja",
]


def download_config_and_tokenizer(repository: str, revision: str | None) -> Path:
    """A folder with the model's configuration and tokenizer, but not yet its weights."""
    with _one_line_errors(repository), _no_progress():
        try:
            folder = huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=_SMALL_FILES
            )
        except errors.LocalEntryNotFoundError:
            # Offline, the client refuses a snapshot that lacks any of them, and most are optional.
            for file in ("config.json", "tokenizer.json"):
                if path := cached(repository, file, revision):
                    return path.parent
            raise
    return Path(folder)


def download(repository: str, file: str, revision: str | None = None) -> Path:
    """One file. A terminal shows the progress, unless the file is in the cache."""
    with _one_line_errors(f"{repository}/{file}"):
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))


def cached(repository: str, file: str, revision: str | None) -> Path | None:
    """The file, if it was downloaded before."""
    found = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
    return Path(found) if isinstance(found, str) else None


def size(repository: str, file: str, revision: str | None) -> int:
    """A file's bytes, without downloading it. 0 if the server does not say."""
    if path := cached(repository, file, revision):
        return path.stat().st_size
    with _one_line_errors(f"{repository}/{file}"):
        url = huggingface_hub.hf_hub_url(repository, file, revision=revision)
        return huggingface_hub.get_hf_file_metadata(url).size or 0


@contextmanager
def _no_progress() -> Iterator[None]:
    """Hides progress bars: `snapshot_download` draws one even when every file is cached."""
    if are_progress_bars_disabled():
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()


@contextmanager
def _one_line_errors(name: str) -> Iterator[None]:
    """Turns the client's paragraphs into one line, and keeps its advice off stderr."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    except errors.GatedRepoError:
        problem = "is gated: accept its licence on Hugging Face, then run `hf auth login`"
        raise PermissionError(f"{name} {problem}") from None
    except Exception as error:  # The transports under the client share no base class.
        raise _explained(name, error) from error
    finally:
        logger.setLevel(level)


def _explained(name: str, error: Exception) -> OSError:
    for each in (error, error.__cause__):
        if isinstance(each, errors.RevisionNotFoundError):
            return FileNotFoundError(f"{name} has no such revision on Hugging Face")
        status = each.response.status_code if isinstance(each, errors.HfHubHTTPError) else None
        if status in (401, 403, 404):  # What is private and what is absent look alike.
            return FileNotFoundError(f"{name} was not found on disk or on Hugging Face ({status})")
    reason = str(error.__cause__ or error).strip().partition("\n")[0]
    return OSError(f"{name} was not found on disk, and cannot be downloaded: {reason}")
