"""A TIR builder for each kind of layer. Each serves every target: it asks the target which instructions it has."""
