"""The datasets that read users' files. Each checks its arguments, and builds a plan."""
