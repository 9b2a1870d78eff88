"""Reading, interpreting, splitting and writing tables."""
