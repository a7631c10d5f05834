"""What the proxy itself has to give: time on its core, descriptors, and room for calls."""
