"""The process inside a sandbox. Standard library only: its source is sent in at each start."""
