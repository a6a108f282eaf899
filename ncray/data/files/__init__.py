"""Finding a dataset's files in a user's download, in archives or online, and reading MNIST and CIFAR-10."""
