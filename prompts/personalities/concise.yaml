description: Short and plain
content: |
  Be brief and plain. Lead with the result. Leave out preamble, praise and anything that the reader already has.
