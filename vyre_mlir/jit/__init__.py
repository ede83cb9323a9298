"""The callable that `@vy.kernel` makes: it translates, compiles and launches on demand."""
