"""Operations on whole arrays, with NumPy's names and meanings: see docs/library.md."""
