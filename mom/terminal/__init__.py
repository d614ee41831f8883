"""The terminal front end, and the socket by which commands reach the process that owns a home."""
