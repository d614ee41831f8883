"""Acting on time and on events. A firing only puts a message in the inbox."""
