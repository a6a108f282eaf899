"""Reading tables as people save them: their files, rows and cells, and the labels and splits in them."""
