"""Short ways to write tool definitions."""

STRING = {"type": "string"}
INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
NULL = {"type": "null"}
READ = {"readOnlyHint": True}


def record(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def closed(schema):
    return {**schema, "additionalProperties": False}


def array(items, **more):
    return {"type": "array", "items": items, **more}


def tool(schema=None, **fields):
    return {"name": "pay", "inputSchema": record() if schema is None else schema, **fields}


def taking(schema, **fields):
    """A tool with one optional argument, `x`."""
    return tool(record(x=schema), **fields)


def returning(schema):
    return tool(outputSchema=schema)
