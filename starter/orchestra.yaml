# This project's settings. Every key is optional, and keys belong in the environment or in .env.

# A run pauses when it reaches one of these, and `orchestra resume` can raise it.
budget:
  cost: 2 # US dollars
  time: 30m

# With no default, steps run on the first provider whose key is set.
# providers:
#   default: anthropic
