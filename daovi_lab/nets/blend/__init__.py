"""Our own network, for the method `blend`. It is not in the paper."""
