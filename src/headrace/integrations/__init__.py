"""Bridges to PyTorch, JAX, Keras and TensorFlow. Each imports its framework only when used."""
