"""The web side's routes, all of them GET.

/page/NAME has what one page of the dashboard shows, and /plot/NAME/PLOT.pdf or .csv one of that page's plots, for the
same query. /api/NAME has a whole view, for programs such as the launcher.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bofl.figures.plot import Plot, to_csv
from bofl.testbed import views
from bofl.testbed.comparison import compare
from bofl.testbed.errors import TestbedError
from bofl.testbed.web import access
from bofl.testbed.web.pages import PAGES, board_view
from bofl.testbed.web.prometheus import exposition
from bofl.testbed.web.question import Question

# plotly.min.js comes with its Python package, so the dashboard needs no network.
STATIC_FOLDERS: list[str | tuple[str, str]] = [("bofl.testbed.web", "static"), ("plotly", "package_data")]
HEADERS = {
    # Plotly writes style attributes.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
VIEWS: dict[str, Callable[[Question], Any]] = {
    "fleet": lambda asked: {"boards": views.fleet(asked.connection)},
    "board": board_view,
    "jobs": lambda asked: {"jobs": views.jobs(asked.connection)},
    "job": lambda asked: views.job(asked.connection, asked.text("id")),
    "round": lambda asked: views.job_round(
        asked.connection, asked.text("id"), asked.count("round"), asked.count("offset"), asked.count("limit") or 50
    ),
    "compare": lambda asked: compare(asked.connection, asked.texts("id"), asked.target(), asked.text("baseline")),
}


def make_app(
    engine: Engine, token: str | None, about: dict[str, object], problem: Callable[[], str | None] = lambda: None
) -> Starlette:
    """The web app. `problem` says in words why the collector is not storing records, if it is not."""

    def route(path: str, answer: Callable[..., Response], *given: object) -> Route:
        def endpoint(request: Request) -> Response:
            try:
                with engine.connect() as connection:
                    asked = Question(connection, request.query_params, bool(problem()))
                    return answer(asked, *given, **request.path_params)
            except (TestbedError, ValueError) as error:
                return PlainTextResponse(str(error), 404 if isinstance(error, TestbedError) else 400)
            except SQLAlchemyError:
                return PlainTextResponse("the collector's database does not answer", 503)

        return Route(path, endpoint)

    def figures(asked: Question, view: Callable[[Question], Any]) -> Response:
        answer = {"now": asked.now, "problem": problem(), **view(asked)}
        return Response(msgspec.json.encode(answer), media_type="application/json")

    async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = access.refusal(request, token) or await call_next(request)
        response.headers.update(HEADERS)
        return response

    routes = [
        *(route(f"/page/{name}", figures, page) for name, page in PAGES.items()),
        *(route(f"/plot/{name}/{{name}}.{{kind}}", _download, page) for name, page in PAGES.items()),
        *(route(f"/api/{name}", figures, view) for name, view in VIEWS.items()),
        Route("/api/about", lambda _: JSONResponse({**about, "problem": problem()})),
        route("/metrics", lambda asked: Response(exposition(asked.connection), media_type="text/plain; version=0.0.4")),
        Mount("/", StaticFiles(packages=STATIC_FOLDERS, html=True)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)])


def _download(asked: Question, page: Callable[[Question], Any], name: str, kind: str) -> Response:
    plots: dict[str, Plot] = page(asked).get("plots", {})
    if name not in plots or kind not in ("pdf", "csv"):
        raise TestbedError(
            f"this page has no {name}.{kind}: its plots, as pdf or csv, are {', '.join(plots) or 'none'}"
        )
    if kind == "csv":
        return Response(to_csv(plots[name]), media_type="text/csv")
    from bofl.figures.drawing import to_pdf  # Matplotlib takes a second and 50 MB, which most collectors never need

    return Response(to_pdf(plots[name]), media_type="application/pdf")
