"""What a run leaves for the next, and what that one must redo."""
