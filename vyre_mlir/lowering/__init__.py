"""From the `vyre` dialect to code for a target, as a list of named passes."""
