"""Finds and loads the files of a transformers model without contacting the hub, if they are cached."""

from pathlib import Path
from typing import Any

from hoi_pipeline.data.io.files import hash_content, hash_values

_WEIGHTS_SUFFIXES = (".safetensors", ".bin")


def load_from_pretrained(loader_class: Any, name: str, **options: Any) -> Any:
    """Call `loader_class.from_pretrained` on the cached revision of `name`, and download it only if there is none.

    Checking for a newer revision takes several requests, and its weights would not match the stored hashes.
    """
    try:
        return loader_class.from_pretrained(name, local_files_only=True, trust_remote_code=False, **options)
    except OSError:
        return loader_class.from_pretrained(name, trust_remote_code=False, **options)


def _find_model_directory(name: str) -> Path | None:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import try_to_load_from_cache

    config_path = try_to_load_from_cache(name, "config.json")
    return Path(config_path).parent if isinstance(config_path, str) else None


def hash_model_files(name: str) -> str | None:
    """Hash the configuration and weights of a hub id or directory. Return None if they are not on this machine."""
    try:
        directory = _find_model_directory(name)
        paths = sorted(directory.iterdir()) if directory else []
        weights_paths = [path for path in paths if path.suffix in _WEIGHTS_SUFFIXES]
        config_paths = [path for path in paths if path.name.endswith("config.json")]
        file_hashes = {path.name: hash_content(path) for path in weights_paths + config_paths}
    except (OSError, ValueError):  # Loading the model reports an unreadable file or an invalid id.
        return None
    return hash_values(file_hashes) if weights_paths else None
