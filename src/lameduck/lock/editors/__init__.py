"""Editors' lists of servers: where they are, and how the proxy is put in and taken out."""
