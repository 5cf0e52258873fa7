"""Facts about a model's arithmetic: the inputs that reach a bound, error bounds, certificates and their checker."""
