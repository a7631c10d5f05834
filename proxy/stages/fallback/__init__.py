"""What a caller gets when the upstream fails: the chain of steps, and those that need no store."""
