"""`Module`, and what goes with it: parameters, containers, hooks and state dicts."""
