"""The agent: a model, its tools and a transcript. Knows nothing of Slack, sandboxes or skills."""
