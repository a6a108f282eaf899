"""Finding a dataset's files: in a user's download, in archives, or by downloading them."""
