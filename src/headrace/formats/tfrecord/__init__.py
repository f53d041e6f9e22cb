"""TFRecord files: records framed by their length and two checksums."""
