"""Sends sloppy requests and answers through each proxy, to see which of them pass."""
