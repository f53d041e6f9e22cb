"""The `headrace` command: a thin layer over the readers, `hr.io` and `Dataset.profile`."""
