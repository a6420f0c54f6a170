"""The enquiry as a web page, for a person and, through WebMCP, for an agent in their browser.

LAMEDUCK_STORE=enquiry.db python -m examples.enquiry.site
"""

import argparse
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import FileResponse, JSONResponse
from starlette.routing import Route

import lameduck.web
from examples.enquiry.service import FrontDesk, start
from examples.enquiry.sessions import LIFETIME, Sessions

COOKIE = "session"
SHOWN = ("id", "contract", "status", "payload", "revision", "updated", "deadline", "result")


class Credentials(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w .@'-]{0,39}\Z")]
    password: Annotated[str, msgspec.Meta(min_length=8, max_length=200)]


def signed_in(request):
    """A tab says whose drafts it shows, so that it never saves them as someone else's."""
    name = request.app.state.sessions.name_of(request.cookies.get(COOKIE, ""))
    shown = request.headers.get("visitor")
    return name if shown is None or unquote(shown) == name else None


def visitor(request):
    name = signed_in(request)
    drafts = request.app.state.life.drafts(name) if name else []
    shown = [{field: getattr(draft, field) for field in SHOWN} for draft in drafts]
    body = msgspec.to_builtins({"name": name, "drafts": shown})
    return JSONResponse(body, headers={"Cache-Control": "no-store"})


async def sign_in(request):
    """It is a PUT, which a page of another origin cannot send."""
    try:
        given = msgspec.json.decode(await request.body(), type=Credentials)
    except msgspec.DecodeError:
        return denied("Use a name of letters and digits, and a password of 8 characters or more.")
    sessions = request.app.state.sessions
    token = await run_in_threadpool(sessions.sign_in, given.name.strip(), given.password)
    if token is None:
        return denied("That name has another password.")
    response = JSONResponse({})
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, token, max_age=LIFETIME, httponly=True, secure=secure)
    return response


def sign_out(request):
    request.app.state.sessions.sign_out(request.cookies.get(COOKIE, ""))
    response = JSONResponse({})
    response.delete_cookie(COOKIE)
    return response


def denied(detail):
    return JSONResponse({"code": "DENIED", "detail": detail}, 403)


def file(name):
    return lambda request: FileResponse(Path(__file__).with_name(name))


def build(life, sessions):
    routes = [
        Route("/", file("page.html")),
        Route("/page.js", file("page.js")),
        Route("/card.js", file("card.js")),
        Route("/common.js", file("common.js")),
        Route("/session", visitor),
        Route("/session", sign_in, methods=["PUT"]),
        Route("/session", sign_out, methods=["DELETE"]),
    ]
    app = Starlette(routes=routes)
    app.state.life, app.state.sessions = life, sessions
    lameduck.web.mount(app, life, owner=signed_in)
    return app


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="default: $LAMEDUCK_STORE")
    parser.add_argument("--desk", default="enquiries.jsonl", help="where enquiries are filed")
    parser.add_argument("--accounts", default="accounts.db", help="who can sign in")
    parser.add_argument("--release", type=int, choices=(1, 2, 3), default=2)
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    life = start(options.store, FrontDesk(options.desk), options.release)
    uvicorn.run(build(life, Sessions(options.accounts)), host="127.0.0.1", port=options.port)


if __name__ == "__main__":
    main()
