"""`vy.Tape`, which differentiates what ran under it, and kernels as operations of PyTorch."""
