"""How a kernel reaches IREE: its `hal` ops, the host functions, and its compiler."""
