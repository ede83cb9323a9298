"""From a plan and some buffers to recorded commands, and how long they take."""
