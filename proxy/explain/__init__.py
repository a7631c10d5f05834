"""The parts of `sidefuse explain`."""
