"""Files from Hugging Face."""

from pathlib import Path

HUB = "hf-hub:"


def hub_file(repository: str, filename: str) -> Path:
    """A file of `owner/name` or `owner/name@revision`, downloaded once."""
    from huggingface_hub import hf_hub_download

    name, _, revision = repository.removeprefix(HUB).partition("@")
    where = {"repo_id": name, "filename": filename, "revision": revision or None}
    # The cache comes first: a compute node would wait long for a network that it lacks.
    try:
        return Path(hf_hub_download(**where, local_files_only=True))
    except FileNotFoundError:
        pass
    try:
        return Path(hf_hub_download(**where))
    except Exception as error:  # The hub and its HTTP client have errors of their own.
        raise OSError(_failure(name, filename, error)) from error


def _failure(name: str, filename: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError

    said = " ".join(str(error).split())
    if isinstance(error, GatedRepoError):
        return (
            f"{name} is gated. Ask for access at https://huggingface.co/{name}, then "
            f"log in with `hf auth login` or set HF_TOKEN. The hub said: {said}"
        )
    return f"Cannot get {filename} of {name} from Hugging Face: {said}"
