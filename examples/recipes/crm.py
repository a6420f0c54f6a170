"""The tools that the recipes use. Each capability has the name that the model knows it by."""

import os

import lameduck


@lameduck.tool("create_contact")
def create_contact(email: str) -> str:
    return f"contact {email}"


@lameduck.tool("create_person")
def create_person(email: str) -> str:
    return f"person {email}"


def proxied(*server: str) -> dict:
    """How to start an MCP server behind the proxy. Without ``env`` it would miss LAMEDUCK_STORE."""
    args = ["proxy", "--name", "crm", "--", *server]
    return {"command": "lameduck", "args": args, "env": dict(os.environ)}
