"""The last passes for each kind of device, and those that they share."""
