"""Decides how a stage's invocations map to the device's threads. The other passes obey that."""
