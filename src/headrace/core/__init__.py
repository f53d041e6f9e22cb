"""The vocabulary of the engine: elements, chunks, nodes, cursors and their context."""
