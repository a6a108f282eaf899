"""Images: decoding their files, corrupting them, and preprocessing them for a network."""
