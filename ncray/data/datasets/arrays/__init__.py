"""The dataset `arrays`: a user's own vectors or images, in an .npz file."""
