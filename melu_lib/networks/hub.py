"""Files from Hugging Face."""

from contextlib import suppress
from functools import partial
from pathlib import Path

HUB = "hf-hub:"


def hub_file(repository: str, *filenames: str) -> Path:
    """The first of the files that `owner/name[@revision]` has, downloaded once."""
    from huggingface_hub import errors, hf_hub_download

    name, _, revision = repository.removeprefix(HUB).partition("@")
    get = partial(hf_hub_download, repo_id=name, revision=revision or None)
    # The cache comes first: a compute node would wait long for a network that it lacks.
    for filename in filenames:
        with suppress(FileNotFoundError):
            return Path(get(filename=filename, local_files_only=True))
    for filename in filenames:
        try:
            return Path(get(filename=filename))
        except Exception as error:  # The hub and its HTTP client each have their own.
            is_unreachable = isinstance(error, errors.LocalEntryNotFoundError)
            if is_unreachable or not isinstance(error, errors.EntryNotFoundError):
                raise OSError(_failure(name, error)) from error
    raise FileNotFoundError(f"{name} on Hugging Face has no {' or '.join(filenames)}.")


def _failure(name: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError

    said = " ".join(str(error).split())
    if isinstance(error, GatedRepoError):
        return (
            f"{name} is gated. Ask for access at https://huggingface.co/{name}, then "
            f"log in with `hf auth login` or set HF_TOKEN. The hub said: {said}"
        )
    return f"Cannot get {name} from Hugging Face: {said}"
