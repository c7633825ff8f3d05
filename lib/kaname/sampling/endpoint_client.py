"""HTTP requests to an OpenAI-compatible server, with errors that contain no credentials."""

import json
import os
import re
import threading
import time
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import requests
from urllib3.util import Retry

from kaname.errors import KanameError
from kaname.sampling.experiment import Served

# Not OPENAI_API_KEY, which would go to whatever host the user names.
KEY_VARIABLE = "KANAME_API_KEY"
TIMEOUT_SECONDS = (10, 300)
RETRY = Retry(
    total=8,
    connect=3,
    backoff_factor=0.5,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
)


class RequestRefusedError(KanameError):
    """The server does not support this route or one of these parameters."""


def _read_api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if invalid := re.search(r"[^!-~]", key):
        raise KanameError(
            f"{KEY_VARIABLE} has U+{ord(invalid[0]):04X} at character {invalid.start() + 1}. "
            "A key is one line of ASCII, without spaces or curly quotes."
        )
    return key


def _compile_secret_pattern(secrets: list[str]) -> re.Pattern[str]:
    """Matches each secret as a server or a library may print it. A short one must be a word."""
    variants = {
        variant
        for secret in filter(None, secrets)
        for plain in (secret, unquote(secret))
        for escaped in [json.dumps(plain)[1:-1]]
        for variant in (plain, quote(plain), quote(plain, ""), escaped, escaped.replace("/", "\\/"))
    }
    patterns = [
        re.escape(variant) if len(variant) > 5 else rf"(?<!\w){re.escape(variant)}(?!\w)"
        for variant in sorted(variants, key=len, reverse=True)
    ]
    return re.compile("|".join([r"(?<=Basic )[\w+/=\\]+", *patterns]))


class EndpointClient:
    def __init__(self, served: Served) -> None:
        self._served, key = served, _read_api_key()
        try:
            url = urlsplit(served.url)
            if not url.hostname or url.port == 0:  # `port` raises unless it is a number
                raise ValueError
        except ValueError:
            raise KanameError(
                "--endpoint has no valid host and port. Percent-encode `/`, `?`, `#` and brackets "
                "in a password."
            ) from None
        base_path = url.path.rstrip("/").removesuffix("/chat/completions")
        self.base_url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{base_path}"
        self._query = url.query
        credentials = [url.username or "", url.password or ""]
        query_values = [field.split("=", 1)[-1] for field in url.query.split("&")]
        self._secret_pattern = _compile_secret_pattern([key, *credentials, *query_values])

        def add_bearer_token(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {key}"
            return request

        self._session = requests.Session()
        if any(credentials):
            username, password = (unquote(part).encode() for part in credentials)
            self._session.auth = requests.auth.HTTPBasicAuth(username, password)
        elif key:  # as a plain header, it would lose to an entry in ~/.netrc
            self._session.auth = add_bearer_token
        adapter = requests.adapters.HTTPAdapter(pool_maxsize=served.concurrency, max_retries=RETRY)
        self._session.mount(f"{url.scheme}://", adapter)
        self._rate_lock, self._next_start_time = threading.Lock(), 0.0

    def mask_secrets(self, message: object) -> str:
        return self._secret_pattern.sub("***", str(message))[:500]

    def _wait_for_rate_limit(self) -> None:
        if self._served.requests_per_minute:
            with self._rate_lock:
                time.sleep(max(self._next_start_time - time.monotonic(), 0))
                self._next_start_time = time.monotonic() + 60 / self._served.requests_per_minute

    def post_json(self, route: str, body: dict[str, Any]) -> Any:
        self._wait_for_rate_limit()
        url, body = f"{self.base_url}/{route}", {"model": self._served.name} | body
        try:
            response = self._session.post(
                url, params=self._query, json=body, timeout=TIMEOUT_SECONDS
            )
            if response.ok:
                return response.json()
        except requests.RequestException as error:
            raise KanameError(f"No usable answer from {url}: {self.mask_secrets(error)}") from None
        status = response.status_code
        if status == 401:  # its body may quote any part of the credentials
            raise KanameError(f"{url} answered 401. Put a valid key in {KEY_VARIABLE}.")
        error_type = RequestRefusedError if status in (400, 404, 405, 422, 501) else KanameError
        hint = f" Check the key in {KEY_VARIABLE}." if status == 403 else ""
        raise error_type(f"{url} answered {status}: {self.mask_secrets(response.text)}{hint}")
