# What the model answers in hello.dot, for a run with no key. The first reply fails the check.
nodes:
  write:
    - reply: Hello there, and welcome aboard!
    - reply: Hello, Ada, and welcome aboard!
