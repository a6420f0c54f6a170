"""An MCP server that only lists its tools. ``$SHOP_RELEASE`` says which release it is."""

import json
import os
import sys
from typing import Any


def tools(release: str) -> list[dict[str, Any]]:
    fields: dict[str, Any] = {
        "order": {"type": "string", "description": "The order's id."},
        "amount": {"type": "integer", "description": "How much to pay back."},
        "unit": {"type": "string", "enum": ["cents", "dollars"], "default": "cents"},
    }
    if release == "2":
        fields["unit"]["default"] = "dollars"
        fields["note"] = {"type": "string", "description": "Shown to the customer."}
    schema = {"type": "object", "properties": fields, "required": ["order", "amount"]}
    return [{"name": "refund", "description": "Pay an order back.", "inputSchema": schema}]


if __name__ == "__main__":
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
    results = {
        "initialize": {"protocolVersion": "2025-06-18", **about},
        "tools/list": {"tools": tools(os.environ["SHOP_RELEASE"])},
    }
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result, error = results.get(request["method"]), {"code": -32601, "message": "No."}
            answer = {"result": result} if result else {"error": error}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
