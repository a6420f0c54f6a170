"""A provider's contracts and drafts: admission, completion, retirement and migration."""
