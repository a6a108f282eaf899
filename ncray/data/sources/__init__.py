"""Getting at files: finding, downloading, unpacking, reading tables and decoding images."""
