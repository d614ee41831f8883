"""Skills: their format, the git library, each channel's copy, and the review between the two."""
