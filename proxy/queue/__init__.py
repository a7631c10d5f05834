"""The `queue` fallback: writes that wait on disk, their order, and their delivery."""
