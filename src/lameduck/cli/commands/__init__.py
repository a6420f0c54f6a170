"""One module a command. Each defines ``command``, and is imported only when it is used."""
