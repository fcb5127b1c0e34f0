"""The graph of a config: immutable nodes, and analyses of them such as look-back."""
