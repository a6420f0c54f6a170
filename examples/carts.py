"""A shop that keeps its carts in a table of its own, and uses the gate alone to retire version 1.

LAMEDUCK_STORE=gate.db uvicorn examples.carts:app
LAMEDUCK_STORE=gate.db lameduck retire cart@1 --deadline +2h --successor cart@2
LAMEDUCK_STORE=gate.db lameduck reconcile cart@1 --app examples.carts:life
"""

import os
import sqlite3
from contextlib import closing
from functools import partial

from fastapi import FastAPI, HTTPException
from fastapi.responses import JSONResponse

import lameduck


def sql(statement, *values):
    with closing(sqlite3.connect(os.environ.get("CARTS", "carts.db"))) as database, database:
        return database.execute(statement, values).fetchall()


sql("CREATE TABLE IF NOT EXISTS carts (id INTEGER PRIMARY KEY, version, items, ordered)")
app = FastAPI()


def open_carts(version):
    return sql("SELECT id FROM carts WHERE version = ? AND NOT ordered", version)


life = lameduck.Lifecycle()
gates = {n: life.gate("cart", n, open_drafts=partial(open_carts, n)) for n in (1, 2)}


@app.exception_handler(lameduck.Refused)
def refused(request, refusal):
    return JSONResponse({"code": refusal.code, "detail": refusal.message}, 410)


@app.post("/v{version}/carts")
def create(version: int):
    if version not in gates:
        raise HTTPException(404)
    with gates[version].opening():
        [(cart,)] = sql("INSERT INTO carts VALUES (NULL, ?, 0, 0) RETURNING id", version)
    return {"cart": cart}


def gate_of(cart):
    """The stored version picks the gate, whatever the caller believes."""
    for (version,) in sql("SELECT version FROM carts WHERE id = ? AND NOT ordered", cart):
        return gates[version]
    raise HTTPException(404)


@app.post("/carts/{cart}/items")
def add_item(cart: int):
    with gate_of(cart).resuming():
        [(items,)] = sql("UPDATE carts SET items = items + 1 WHERE id = ? RETURNING items", cart)
    return {"items": items}


@app.post("/carts/{cart}/order")
def order(cart: int):
    with gate_of(cart).completing():
        if not sql("UPDATE carts SET ordered = 1 WHERE id = ? AND NOT ordered RETURNING id", cart):
            raise HTTPException(409)
    return {"ordered": cart}
