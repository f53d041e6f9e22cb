"""The operators. Each file holds one family, with every node beside its cursor."""
