"""Who may see the dashboard: whoever has the token or, with none, whoever asks for it under a name of loopback."""

import contextlib
import hmac
from importlib import resources

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from bofl.telemetry.channel import is_loopback

COOKIE = "bofl_token"
_ADVICE = "open /?token= with the content of web.token from the collector's keys, or send it as a bearer token"
_SIGN_IN = resources.files(__package__).joinpath("sign-in.html").read_text()


def refusal(request: Request, token: str | None) -> Response | None:
    """The refusal or redirect for a request that is not to be served, or else None."""
    if token is None:  # so that no site can reach the dashboard under its own name
        with contextlib.suppress(ValueError):
            if is_loopback(request.url.hostname or ""):
                return None
        return PlainTextResponse("ask for this page at localhost or 127.0.0.1", 403)

    def right(given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), token.encode())

    if right(request.query_params.get("token", "")):  # the link's token moves to a cookie, and out of the address bar
        response = RedirectResponse("/", 303)
        response.set_cookie(COOKIE, token, httponly=True, samesite="lax")
        return response
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if right(request.cookies.get(COOKIE, "")) or right(bearer):
        return None
    challenge = {"WWW-Authenticate": "Bearer"}
    if "text/html" not in request.headers.get("Accept", ""):
        return PlainTextResponse(_ADVICE, 401, challenge)
    return HTMLResponse(
        _SIGN_IN.replace(" hidden>", ">") if "token" in request.query_params else _SIGN_IN, 401, challenge
    )
