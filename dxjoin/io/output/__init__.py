"""How an output is staged, locked and published, whatever its format."""
