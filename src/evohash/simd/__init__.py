"""Every vector instruction that a kernel uses."""
