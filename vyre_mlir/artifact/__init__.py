"""What the compiler gives the runtime: the target, the launch plan and the saved file."""
