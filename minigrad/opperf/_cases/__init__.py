"""Fixed inputs that an op is timed on, in place of what its sampler draws."""
