"""What CSV and JSON lines share: files of lines, read a block at a time."""

GUESSED = {b"dxjoin:guessed": b"true"}
"""A field's metadata, if it has whole numbers only because its text looked like them."""
