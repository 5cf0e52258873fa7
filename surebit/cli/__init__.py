"""The `surebit` command. It holds no logic of its own."""
