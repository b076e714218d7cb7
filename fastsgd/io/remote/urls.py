"""URLs, and keeping the credentials that they may hold out of every name and message."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

# A secret key may hold a slash, and people paste it in as it is. A port does not start a secret.
_URL = re.compile(
    r"""(?P<scheme>[a-z][a-z0-9+.-]*://)
    (?: (?P<login>[^/@:]*:(?!\d+/[^@]*/)[^@]*) @ )?
    (?P<place>.*?)
    (?: \?(?P<query>[\w.-]+=[^&]*(?:&.*)?) )?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ANY_URL = re.compile(r"[a-z][a-z0-9+.-]*://[^\s'\"]+", re.IGNORECASE)
_SECRET_NAME = re.compile("key|secret|token|pass|sig|credential|auth", re.IGNORECASE)


class Url(NamedTuple):
    scheme: str  # with its "://"
    login: str
    place: str  # the host or bucket, and the path
    query: str

    def __repr__(self) -> str:
        return self.scheme + self.place

    def at(self, place: str) -> str:
        """The URL of another place, with the same login and options, escaped as pyarrow needs."""
        login = quote(self.login, safe="%:") + "@" if self.login else ""
        return self.scheme + login + quote(place, safe="%/:@=") + (f"?{self.query}" if self.query else "")

    def secrets(self) -> list[str]:
        options = [option.partition("=")[::2] for option in self.query.split("&")]
        return [*self.login.split(":", 1), *secrets_among(options)]


def parse_url(text: str) -> Url | None:
    match = _URL.fullmatch(text)
    return None if match is None else Url(*(group or "" for group in match.groups()))


def public_name(source: str) -> str:
    """A path as it is; a URL without its login and its query."""
    return _ANY_URL.sub(_bare, source) if (url := parse_url(source)) is None else repr(url)


def _bare(match: re.Match[str]) -> str:
    return repr(parse_url(match[0]))


def secrets_among(options: Iterable[tuple[object, object]]) -> list[str]:
    """The values of those options, nested or not, whose names mark them as secret."""
    found = []
    for name, value in options:
        if isinstance(value, dict):
            found += secrets_among(value.items())
        elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
            found.append(value)
    return found


def scrubbed(message: str, secrets: Iterable[str]) -> str:
    """Another library's message, without these secrets in any spelling, or those of any URL in it."""
    spellings = {form for secret in secrets for form in (secret, unquote(secret), quote(secret, safe=""))}
    message = _ANY_URL.sub(_bare, message)
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) > 3:
            message = message.replace(secret, "***")
    return message
