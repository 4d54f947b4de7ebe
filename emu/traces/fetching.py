"""Downloads checked against a known hash. `EMU_CACHE` moves the cache, and `EMU_MIRROR` names another source."""

import os
import shutil
from pathlib import Path
from urllib.parse import quote, unquote, urlparse

from emu.errors import ScenarioError


def cache_folder() -> Path:
    if folder := os.environ.get("EMU_CACHE"):
        return Path(folder).expanduser().absolute()
    import pooch

    return Path(pooch.os_cache("emu"))


def fetch(url: str, in_mirror: str, known_hash: str, target: Path, fix: str) -> None:
    """A file that does not arrive whole is not kept. A mirror is a folder or a URL that holds it at `in_mirror`."""
    import pooch
    from requests import HTTPError
    from requests.exceptions import ChunkedEncodingError

    downloader = None
    mirror = os.environ.get("EMU_MIRROR", "")
    if mirror.startswith(("http://", "https://")):
        url = f"{mirror.rstrip('/')}/{quote(in_mirror)}"
    elif mirror:
        folder = unquote(urlparse(mirror).path) if mirror.startswith("file://") else mirror
        url, downloader = str(Path(folder).expanduser() / in_mirror), _copy
    try:
        pooch.retrieve(url, known_hash, fname=target.name, path=target.parent, downloader=downloader)
    except ChunkedEncodingError:
        raise ScenarioError(f"the download of {url} broke off; try again, or {fix}") from None
    except OSError as error:
        is_answer = isinstance(error, HTTPError) and error.response is not None
        why = f"HTTP {error.response.status_code}" if is_answer else type(error).__name__  # type: ignore[attr-defined]
        raise ScenarioError(f"cannot fetch {url} ({why}); try again, or {fix}") from None
    except ValueError:
        raise ScenarioError(f"{url} does not have its published hash; try again, or {fix}") from None


def _copy(source: str, target: str, _: object) -> None:
    shutil.copyfile(source, target)
