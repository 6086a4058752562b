"""Files of pretrained models, from a local folder or from Hugging Face."""

from pathlib import Path

from evenfeed.models.errors import ModelError


def pretrained_file(source: str, name: str, alternatives: str) -> Path:
    """A file of the model `source`. The network is used only when the file is not on this machine."""
    if Path(source).is_dir():
        if not (Path(source) / name).is_file():
            raise ModelError(f"The folder {source} has no {name}. {alternatives}")
        return Path(source) / name

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(source, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, name))
    except Exception as error:  # the client's network errors share no base class
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Could not get {name} of the model {source!r} ({cause}). {alternatives}") from error
