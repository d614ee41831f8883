"""A Slack bot that writes its own tools."""
