"""Analyses of kernel IR, one for each question. The optimiser and every target share them."""
