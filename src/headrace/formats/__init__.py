"""Bytes to chunks and back: files, compression, TFRecord and Example."""
