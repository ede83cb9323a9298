"""Plumbing that knows nothing of Vyre: files, folders, child processes and progress bars."""
