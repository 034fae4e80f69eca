"""The encodings in plain PyTorch, and the back end that runs on them. Importing a module here imports torch."""
