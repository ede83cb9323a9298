"""What the runtime asks of a device, and the back ends that provide it."""
