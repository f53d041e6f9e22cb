"""Each module here has a list of `JOBS`. A contender imports its library only when it is called."""
