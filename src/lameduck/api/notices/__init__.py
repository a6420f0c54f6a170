"""Signing, sending and receiving notices."""
