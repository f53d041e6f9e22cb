"""The only owner of threads, and the rules that decide how many to use."""
