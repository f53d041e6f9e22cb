"""Keeps a URL's credentials out of everything but the request itself."""

import hashlib
import os
import re
from typing import Any, Self
from weakref import WeakValueDictionary

from headrace.core import codec
from headrace.core.structure import leaves

# A lone user name is a token on the web, but elsewhere it may name a container.
_LOGIN = re.compile(
    r"(?<=://)[^/@:]*:(?!:|\d*/)(?:[^/]*|[^@]*)@|(?:(?<=http://)|(?<=https://))[^/?]*@", re.I
)
_QUERY = re.compile(r"(https?://[^?]*)\?(.*)", re.I)
# The parameters with which Amazon, Google and Azure sign a URL. They do not choose the file.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|sig|s[eprtv]|spr|sk(oid|tid|[tesv]))=.*",
    re.I,
)


class SecretUrl(str):
    """A URL that reads without its login and its query. `revealed` gives them back."""

    whole: str

    def __new__(cls, shown: str, whole: str) -> Self:
        url = super().__new__(cls, shown)
        url.whole = whole
        return url

    def __reduce__(self) -> tuple[Any, ...]:
        return concealed, (self.whole,)


_in_use: WeakValueDictionary[str, SecretUrl] = WeakValueDictionary()


def _without_query(match: re.Match[str]) -> str:
    """Signatures are left out of the digest, so that a checkpoint outlasts their renewal."""
    kept = "&".join(part for part in match[2].split("&") if not _SIGNING.fullmatch(part))
    return f"{match[1]}?<{hashlib.blake2b(ascii(kept).encode(), digest_size=8).hexdigest()}>"


def concealed(name: str) -> str:
    """The name as it may be shown and saved."""
    if "://" not in name or isinstance(name, SecretUrl) or re.search(r"\?<\w{16}>$", name):
        return name
    shown = _LOGIN.sub("***@", _QUERY.sub(_without_query, name))
    if shown == name:
        return name
    known = _in_use.get(shown)
    if known is None or known.whole != name:
        known = _in_use[shown] = SecretUrl(shown, name)
    return known


def is_concealed(name: str) -> bool:
    return "://" in name and ("***@" in name or "?<" in name)


def holds_credentials(element: Any) -> bool:
    """Whether saving an element as it is would show a URL's login or query."""
    texts = (leaf for _, leaf in leaves(element) if isinstance(leaf, str | bytes))
    return any(concealed(text) != text for text in map(os.fsdecode, texts))


def revealed(name: str) -> str:
    """A name that came back from a checkpoint takes its credentials from the plan's own."""
    url = name if isinstance(name, SecretUrl) else _in_use.get(name)
    return name if url is None else url.whole


def scrubbed(error: BaseException, name: str) -> str:
    """What another library's exception says, without any URL or part of the name's secrets."""
    text = re.sub(r"\w+://\S+", "<URL>", f"{type(error).__name__}: {error}")
    whole = revealed(name)
    hidden = [*_LOGIN.findall(whole), *(query for _, query in _QUERY.findall(whole))]
    words = {word for part in hidden for word in re.split("[:@&=]", part) if len(word) > 3}
    for word in sorted(words, key=len, reverse=True):
        text = text.replace(word, "***")
    return text.rstrip(".: ")


codec.register(
    "url", lambda value: (str(value),) if isinstance(value, SecretUrl) else None, lambda url: url
)
