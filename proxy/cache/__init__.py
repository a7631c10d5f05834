"""The `cache` fallback: the last good responses, who may share them, and where they are kept."""
