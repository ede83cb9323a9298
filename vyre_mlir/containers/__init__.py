"""The files in which Vyre keeps programs together: graphs, artifacts, envelopes and packages."""
