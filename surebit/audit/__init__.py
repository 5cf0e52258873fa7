"""What an engineer signs off with: analyze, verify, diff and vectors."""
