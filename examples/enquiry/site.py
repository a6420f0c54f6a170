"""The enquiry as a web page, for a person and, through WebMCP, for an agent in their browser.

LAMEDUCK_STORE=enquiry.db python -m examples.enquiry.site
"""

import argparse
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import FileResponse
from starlette.routing import Route

import lameduck.web
from examples.enquiry.service import FrontDesk, start


def signed_in(request):
    """This example takes the visitor's word for their name. A real site reads its session."""
    return request.cookies.get("visitor", "")[:200]


def build(life):
    page = Path(__file__).with_name("page.html")
    app = Starlette(routes=[Route("/", lambda request: FileResponse(page))])
    lameduck.web.mount(app, life, owner=signed_in)
    return app


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="default: $LAMEDUCK_STORE")
    parser.add_argument("--desk", default="enquiries.jsonl", help="where enquiries are filed")
    parser.add_argument("--release", type=int, choices=(1, 2, 3), default=2)
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    life = start(options.store, FrontDesk(options.desk), options.release)
    uvicorn.run(build(life), host="127.0.0.1", port=options.port)


if __name__ == "__main__":
    main()
