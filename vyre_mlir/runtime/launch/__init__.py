"""What every back end shares: pooled memory, recorded commands, the queue and the launcher."""
