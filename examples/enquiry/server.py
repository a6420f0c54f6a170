"""The enquiry as an MCP server on stdio.

LAMEDUCK_STORE=enquiry.db python -m examples.enquiry.server
"""

import argparse

from mcp.server import MCPServer

import lameduck.mcp
from examples.enquiry.service import FrontDesk, start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="default: $LAMEDUCK_STORE")
    parser.add_argument("--desk", default="enquiries.jsonl", help="where enquiries are filed")
    parser.add_argument("--release", type=int, choices=(1, 2, 3), default=2)
    options = parser.parse_args()
    life = start(options.store, FrontDesk(options.desk), options.release)

    server = MCPServer("enquiry")
    lameduck.mcp.mount(server, life)
    server.run()


if __name__ == "__main__":
    main()
