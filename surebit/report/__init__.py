"""One offline page about a model, for a design review."""
