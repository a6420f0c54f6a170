"""Accounts and sessions, in a SQLite file. Your own site has these already."""

import hashlib
import secrets
import sqlite3
import time
from contextlib import closing

LIFETIME = 14 * 24 * 3600
"""Of a session, in seconds."""


class Sessions:
    """The file holds only hashes of passwords and of the sessions' tokens."""

    def __init__(self, path):
        self.path = path
        self.sql("CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, salt, hash)")
        self.sql("CREATE TABLE IF NOT EXISTS sessions (hash TEXT PRIMARY KEY, name, ends)")

    def sign_in(self, name, password):
        """A new session's token, or None. The first sign-in with a name makes its account."""
        find = "SELECT salt, hash FROM accounts WHERE name = ?"
        if self.sql(find, name) is None:
            salt = secrets.token_bytes(16)
            account = (name, salt, slow_hash(password, salt))
            self.sql("INSERT OR IGNORE INTO accounts VALUES (?, ?, ?)", *account)
        salt, expected = self.sql(find, name)
        if not secrets.compare_digest(slow_hash(password, salt), expected):
            return None
        token, now = secrets.token_urlsafe(), time.time()
        self.sql("DELETE FROM sessions WHERE ends <= ?", now)
        self.sql("INSERT INTO sessions VALUES (?, ?, ?)", hashed(token), name, now + LIFETIME)
        return token

    def name_of(self, token):
        find = "SELECT name FROM sessions WHERE hash = ? AND ends > ?"
        row = self.sql(find, hashed(token), time.time())
        return row[0] if row else None

    def sign_out(self, token):
        self.sql("DELETE FROM sessions WHERE hash = ?", hashed(token))

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(statement, values).fetchone()


def slow_hash(password, salt):
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=1)


def hashed(token):
    return hashlib.sha256(token.encode()).hexdigest()
