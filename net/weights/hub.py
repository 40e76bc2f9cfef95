"""Files from the Hugging Face Hub, through its client's cache."""

from pathlib import Path

from resattn.base.errors import NetError


def download(repository: str, name: str, revision: str | None = None) -> Path:
    """`revision` is a commit. Without one it is the latest, or the cached one if the hub does not answer."""
    import huggingface_hub as hub  # here, since --help must not wait for it
    from huggingface_hub import constants
    from huggingface_hub.utils import logging

    logging.set_verbosity_error()
    cached = None
    try:
        cached = hub.try_to_load_from_cache(repository, name, revision=revision)
        if revision and isinstance(cached, str):
            return Path(cached)
        # Asked first, since the download retries in silence for a minute, and then blames the connection.
        url = hub.hf_hub_url(repository, name, revision=revision)
        hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client passes on those of its HTTP library
        if isinstance(cached, str):
            return Path(cached)
        raise NetError(f"{repository}: cannot fetch its {name}: {_cause(error, repository, revision)}") from error


def _cause(error: Exception, repository: str, revision: str | None) -> str:
    from huggingface_hub import constants

    page = f"https://huggingface.co/{repository}/tree/{revision or 'main'}"
    by_hand = f"download model.safetensors and the configs from {page} into a folder, and give --pretrained that folder"
    status = getattr(getattr(error, "response", None), "status_code", 0)
    if constants.HF_HUB_OFFLINE:
        return f"it is not in {constants.HF_HUB_CACHE}, and HF_HUB_OFFLINE is set; unset it, or {by_hand}"
    if status == 429 or status >= 500:
        return f"the hub is busy or down (HTTP {status}); try again later"
    if status == 404:
        return "the hub has no such repository or file (HTTP 404)"
    if status in (401, 403):
        return f"the hub refuses access (HTTP {status}); check the name, and set HF_TOKEN if it is private or gated"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror} in {constants.HF_HUB_CACHE}; set HF_HUB_CACHE to another folder"
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"{reason}; check the connection to {constants.ENDPOINT}, or {by_hand}"
