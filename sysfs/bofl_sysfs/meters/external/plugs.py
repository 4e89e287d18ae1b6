"""Smart plugs with Tasmota's firmware or Shelly's, which answer questions over HTTP.

Only a plug's power is read. Its totals of energy move in steps too coarse for a round, in units that differ by model.
"""

import base64
import contextlib
import hashlib
import http.client
import json
import re
import secrets
import urllib.parse
from collections.abc import Sequence
from typing import Any, NamedTuple

from bofl_sysfs.meters.external import NoReadingError

SOCKET_SECONDS = 2.0  # for each step of a request. The parent bounds the whole, and so a reply that trickles in.
LARGEST_BODY_BYTES = 2**16  # a Shelly's whole status is some 4 kB
MOST_WATTS = 10_000.0  # no plug carries more
REFUSED = "refuses the user or the password: check user and password_file"
UNASKED = "asks for a password: put it in a file, and name that as password_file"
# For each part of a Shelly that measures power: the key of that in its status, and the path to its status.
FIRST_GENERATION = {"meters": ("power", "/meter/"), "emeters": ("power", "/emeter/")}
LATER_GENERATIONS = {
    "switch": ("apower", "/rpc/Switch.GetStatus?id="),
    "pm1": ("apower", "/rpc/PM1.GetStatus?id="),
    "em1": ("act_power", "/rpc/EM1.GetStatus?id="),
}


class _Reply(NamedTuple):
    status: int
    challenge: str  # the header WWW-Authenticate
    body: bytes

    def parsed(self, password: bytes) -> dict[str, Any]:
        if self.status == http.HTTPStatus.UNAUTHORIZED:
            raise NoReadingError(REFUSED if password else UNASKED)
        if self.status != http.HTTPStatus.OK:
            redirect = ", a redirect, which is not followed" if 300 <= self.status < 400 else ""
            raise NoReadingError(f"answers with HTTP status {self.status}{redirect}")
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(self.body.decode(errors="replace")), dict):
                return parsed
        raise NoReadingError("answers with something other than a plug's JSON: check kind and address")


class _Plug:
    def __init__(self, address: str, channel: int | None, login: str) -> None:
        self._address, self._channel, self._login = address, channel, login

    def _get(self, path: str, authorization: str | None = None) -> _Reply:
        """http.client knows nothing of proxies or redirects, so the password goes to this address alone."""
        headers = {"Connection": "close", **({"Authorization": authorization} if authorization else {})}
        try:
            with contextlib.closing(http.client.HTTPConnection(self._address, timeout=SOCKET_SECONDS)) as connection:
                connection.request("GET", path, headers=headers)
                with connection.getresponse() as response:
                    body = response.read(LARGEST_BODY_BYTES + 1)
        except http.client.RemoteDisconnected:
            raise NoReadingError("hangs up without an answer: check that its HTTP API is enabled") from None
        except OSError as error:
            raise NoReadingError(f"cannot be reached: {error.strerror or 'it does not answer'}") from None
        except (http.client.HTTPException, ValueError):
            raise NoReadingError("cannot be asked in HTTP: check its address") from None
        if len(body) > LARGEST_BODY_BYTES:
            raise NoReadingError(f"answers with more than {LARGEST_BODY_BYTES} bytes: check its address")
        return _Reply(response.status, response.getheader("WWW-Authenticate", ""), body)

    def _pick(self, channels: Sequence[int]) -> int:
        """The owner's outlet. To guess among several could measure another machine."""
        if not channels:
            raise NoReadingError("does not measure power")
        if self._channel in channels or (self._channel is None and len(channels) == 1):
            return channels[0] if self._channel is None else self._channel
        listed = ", ".join(map(str, channels[:16]))
        raise NoReadingError(f"measures power on the channels {listed}: set channel to the one that feeds this machine")


class Tasmota(_Plug):
    """Its power is a number, or a list with one for each outlet."""

    def watts(self, password: bytes) -> float:
        login: dict[str, str | bytes] = {"user": self._login, "password": password} if password else {}
        query = urllib.parse.urlencode({**login, "cmnd": "Status 10"}, quote_via=urllib.parse.quote)
        status = self._get(f"/cm?{query}").parsed(password)
        if "WARNING" in status:  # older firmware refuses with the status 200
            raise NoReadingError(REFUSED if password else UNASKED)
        match status:
            case {"StatusSNS": {"ENERGY": {"Power": power}}}:
                outlets = power if isinstance(power, list) else [power]
                return _watts(outlets[self._pick(range(len(outlets)))])
        raise NoReadingError("does not measure power")


class Shelly(_Plug):
    """Finds the generation and the outlet once, and then asks for that outlet alone, which keeps the traffic small."""

    def __init__(self, address: str, channel: int | None, login: str) -> None:
        super().__init__(address, channel, login)
        self._outlet: tuple[str, str] | None = None  # the key of its power, and its path
        self._is_first_generation = False
        self._challenge, self._uses = dict[str, str](), 0

    def watts(self, password: bytes) -> float:
        outlet, self._outlet = self._outlet, None  # after a failure, another plug may have taken the address
        key, path = outlet = outlet or self._find_outlet(password)
        if (status := self._ask(path, password)).get("is_valid") is False:
            raise NoReadingError("marks its reading as not valid")
        watts, self._outlet = _watts(status.get(key)), outlet
        return watts

    def _find_outlet(self, password: bytes) -> tuple[str, str]:
        self._is_first_generation = "gen" not in self._get("/shelly").parsed(b"")  # which needs no password
        outlets: dict[int, tuple[str, str]] = {}
        if self._is_first_generation:
            status = self._ask("/status", password)
            for part, (key, path) in FIRST_GENERATION.items():
                count = len(status[part]) if isinstance(status.get(part), list) else 0
                outlets.update({number: (key, f"{path}{number}") for number in range(count)})
        else:
            for name, status in self._ask("/rpc/Shelly.GetStatus", password).items():
                if (match := re.fullmatch(r"(\w+):([0-9]{1,3})", name)) and match[1] in LATER_GENERATIONS:
                    key, path = LATER_GENERATIONS[match[1]]
                    if isinstance(status, dict) and key in status:  # a bare relay is a switch too
                        outlets[int(match[2])] = key, path + match[2]
        return outlets[self._pick(sorted(outlets))]

    def _ask(self, path: str, password: bytes) -> dict[str, Any]:
        if self._is_first_generation:
            basic = password and base64.b64encode(self._login.encode() + b":" + password)
            return self._get(path, f"Basic {basic.decode()}" if basic else None).parsed(password)
        # A nonce is used until the plug refuses it: since firmware 2.0, a client that keeps asking for new ones waits.
        reply = self._get(path, self._digest(path, password))
        if password and reply.status == http.HTTPStatus.UNAUTHORIZED:
            pairs = re.findall(r'(\w+)=(?:"([ !#-~]*)"|([\w=+/-]+))', reply.challenge, re.ASCII)
            self._challenge, self._uses = {key: quoted or bare for key, quoted, bare in pairs}, 0
            reply = self._get(path, self._digest(path, password))
        if reply.status != http.HTTPStatus.OK:
            self._challenge = {}
        return reply.parsed(password)

    def _digest(self, path: str, password: bytes) -> str | None:
        """The header Authorization, by RFC 7616 with SHA-256. urllib has that only from Python 3.14."""
        if not self._challenge.keys() >= {"realm", "nonce"}:
            return None
        self._uses += 1
        realm, nonce = self._challenge["realm"], self._challenge["nonce"]
        count, own_nonce = f"{self._uses:08x}", secrets.token_hex(8)
        secret, request = _sha256(f"{self._login}:{realm}:".encode() + password), _sha256(f"GET:{path}".encode())
        response = _sha256(f"{secret}:{nonce}:{count}:{own_nonce}:auth:{request}".encode())
        return (
            f'Digest username="{self._login}", realm="{realm}", nonce="{nonce}", uri="{path}", algorithm=SHA-256, '
            f'qop=auth, nc={count}, cnonce="{own_nonce}", response="{response}"'
        )


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _watts(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not abs(value) <= MOST_WATTS:
        raise NoReadingError("gives no number of watts")
    return float(value)
