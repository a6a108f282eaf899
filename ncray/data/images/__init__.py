"""Images: decoding their files, corrupting and augmenting them, and preprocessing them for a network."""
