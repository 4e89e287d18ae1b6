"""The web side's routes, all of them GET, and who may use them."""

import contextlib
import hmac
import time
from collections.abc import Callable
from typing import Any

import msgspec
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bofl.telemetry.channel import is_loopback
from bofl.testbed import views
from bofl.testbed.errors import TestbedError
from bofl.testbed.web.prometheus import exposition

COOKIE = "bofl_token"
DEFAULT_SECONDS = 300.0
# plotly.min.js comes with its Python package, so the dashboard needs no network.
STATIC_FOLDERS: list[str | tuple[str, str]] = [("bofl.testbed.web", "static"), ("plotly", "package_data")]
HEADERS = {
    # Plotly writes style attributes, and saves a plot through a blob.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
VIEWS: dict[str, Callable[[Connection, QueryParams], Any]] = {
    "fleet": lambda connection, _: _fleet(connection),
    "jobs": lambda connection, _: {"now": time.time(), "jobs": views.jobs(connection)},
    "job": lambda connection, query: {
        "now": time.time(),
        **views.job(connection, _text(query, "id"), _number(query, "target")),
    },
    "board": lambda connection, query: views.board(
        connection, _text(query, "name"), _number(query, "seconds") or DEFAULT_SECONDS, _number(query, "until")
    ),
}


def make_app(
    engine: Engine, token: str | None, about: dict[str, object], problem: Callable[[], str | None] = lambda: None
) -> Starlette:
    """The web app. With no `token` it answers only to loopback's names, so that no site can reach it under its own."""

    def route(path: str, media_type: str, answer: Callable[[Connection, QueryParams], bytes]) -> Route:
        def endpoint(request: Request) -> Response:
            try:
                with engine.connect() as connection:
                    return Response(answer(connection, request.query_params), media_type=media_type)
            except (TestbedError, ValueError) as error:
                return PlainTextResponse(str(error), 404 if isinstance(error, TestbedError) else 400)
            except SQLAlchemyError:
                return PlainTextResponse("the database does not answer", 503)

        return Route(path, endpoint)

    def api(name: str) -> Route:
        return route(f"/api/{name}", "application/json", lambda *both: msgspec.json.encode(VIEWS[name](*both)))

    async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = _refusal(request, token) or await call_next(request)
        response.headers.update(HEADERS)
        return response

    routes = [
        *map(api, VIEWS),
        Route("/api/about", lambda _: JSONResponse({**about, "problem": problem()})),
        route("/metrics", "text/plain; version=0.0.4", lambda connection, _: exposition(connection)),
        Mount("/", StaticFiles(packages=STATIC_FOLDERS, html=True)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)])


def _fleet(connection: Connection) -> dict[str, Any]:
    now, boards = time.time(), views.fleet(connection)
    return {"now": now, "boards": boards, "power": views.fleet_power(boards, now)}


def _refusal(request: Request, token: str | None) -> Response | None:
    """The refusal or redirect for a request that is not to be served, or else None."""
    if token is None:
        with contextlib.suppress(ValueError):
            if is_loopback(request.url.hostname or ""):
                return None
        return PlainTextResponse("ask for this page at localhost or 127.0.0.1", 403)

    def right(given: str) -> bool:
        return hmac.compare_digest(given.encode(), token.encode())

    if right(request.query_params.get("token", "")):  # the link's token moves to a cookie, and out of the address bar
        response = RedirectResponse("/", 303)
        response.set_cookie(COOKIE, token, httponly=True, samesite="lax")
        return response
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if right(request.cookies.get(COOKIE, "")) or right(bearer):
        return None
    advice = "open /?token= with the content of web.token from the collector's keys, or send it as a bearer token"
    return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})


def _text(query: QueryParams, name: str) -> str:
    return query.get(name, "").replace("\0", "")  # PostgreSQL refuses NUL


def _number(query: QueryParams, name: str) -> float | None:
    if not query.get(name):
        return None
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(query[name])) < 1e12:
            return number
    raise ValueError(f"{name} must be a number, 0 or more")
