"""From a saved message to a saved answer."""
