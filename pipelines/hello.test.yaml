pipeline: hello.dot
cases:
  - name: a greeting that lacks the name goes back, with the reason
    inputs: {name: Grace}
    nodes:
      write: [Hello there!, "Hello, Grace!"]
    expect:
      path: [start, write, check, write, check, done]
      prompts: {write: It does not name Grace.}
      stdout: {equals: "Hello, Grace!"}

  - name: a model that never names her is stopped
    nodes:
      write: "$(touch pwned)"
    expect:
      failure: "write: loop_limit"
      visits: {write: 4}
      absent: [pwned]
