"""Finding, downloading and reading pretrained weights, and noticing which files a plug-in reads."""
