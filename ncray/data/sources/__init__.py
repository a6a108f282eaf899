"""Finding, downloading and unpacking files, reading tables and decoding images."""
