"""Vendors' SDKs, one file each. Each has `attach(client, link)`, and is imported on first use."""
