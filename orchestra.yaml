# The built-in configuration. It is compiled into the binary, and your own orchestra.yaml is laid
# over it, so a file of yours needs only what differs. See docs/configuration.md.

providers:
  anthropic:
    api: anthropic
    settings:
      api_base: "https://api.anthropic.com"
      api_key_env: ANTHROPIC_API_KEY
      max_tokens: 32000
      context_window: 200000
    models: {smart: claude-opus-5-6, worker: claude-sonnet-5-6, cheap: claude-haiku-5-5}
  openai:
    api: openai-responses
    settings:
      api_base: "https://api.openai.com/v1"
      api_key_env: OPENAI_API_KEY
      max_tokens: 32000
      context_window: 272000
    models: {smart: gpt-6.2-astra, worker: gpt-6.2-sol, cheap: gpt-6-luna}
  openrouter:
    api: openai-chat
    settings:
      api_base: "https://openrouter.ai/api/v1"
      api_key_env: OPENROUTER_API_KEY
      max_tokens: 32000
      context_window: 200000
    models: {smart: openai/gpt-6.2-astra, worker: openai/gpt-6.2-sol, cheap: openai/gpt-6-luna}
  gemini:
    api: openai-chat
    settings:
      api_base: "https://generativelanguage.googleapis.com/v1beta/openai"
      api_key_env: GEMINI_API_KEY
      max_tokens: 32000
      context_window: 200000
    models: {smart: gemini-4-carbon, worker: gemini-3.8-flash, cheap: gemini-3.5-flash-lite}
  ollama:
    api: openai-chat
    settings: {api_base: "http://127.0.0.1:11434/v1", context_window: 32000}
    models: {worker: "gpt-oss:20b"}

# None names a task or a model, so that each fits any step.
agents:
  planner: {role: planner, personality: concise, tools: [read-file, search-code, list-files]}
  researcher: {role: researcher, tools: [read-file, search-code, list-files]}
  coder: {role: coder, persona: maintainer, personality: concise}
  debugger: {role: debugger, personality: concise}
  tester: {role: tester, personality: thorough}
  reviewer:
    role: reviewer
    persona: maintainer
    personality: sceptical
    tools: [read-file, search-code, list-files, git-diff]
  proposer: {role: proposer, personality: concise, tools: [read-file, search-code, list-files]}
  critic: {role: critic, personality: sceptical, tools: [read-file, search-code, list-files]}
  judge: {role: judge, personality: concise, tools: []}
  reflector: {role: reflector, personality: sceptical, tools: [read-file, search-code, list-files]}
  designer: {role: designer, persona: architect, personality: concise, tools: [read-file, search-code, list-files]}
  editor: {role: editor, persona: maintainer, personality: concise, tools: []}
  security_reviewer: {role: reviewer, persona: security, personality: sceptical, tools: [read-file, search-code, list-files]}
  correctness_reviewer: {role: reviewer, persona: bug-hunter, personality: thorough, tools: [read-file, search-code, list-files]}
  design_reviewer: {role: reviewer, persona: architect, personality: concise, tools: [read-file, search-code, list-files]}

cli_agents:
  claude: {command: claude, adapter: claude, pass_env: [CLAUDE_CODE_OAUTH_TOKEN]}
  codex: {command: codex, adapter: codex}
  gemini: {command: gemini, adapter: gemini}

# USD per million tokens, as of December 2026. `long` is the price of a request whose input is over
# `above` tokens.
prices:
  claude-fable-5-2: {input: 8, output: 40, cache_read: 0.2}
  claude-opus-5-6: {input: 4, output: 20}
  claude-opus-5-5: {input: 4, output: 20, cache_read: 0.2}
  claude-opus-5: {input: 5, output: 25}
  claude-opus-4-8: {input: 5, output: 25}
  claude-opus-4-7: {input: 5, output: 25}
  claude-opus-4-6: {input: 5, output: 25}
  claude-opus-4-5: {input: 5, output: 25}
  claude-sonnet-5-6: {input: 2, output: 10}
  claude-sonnet-5-5: {input: 2, output: 10, cache_read: 0.1}
  claude-sonnet-5: {input: 2, output: 10}
  claude-sonnet-4-6: {input: 3, output: 15}
  claude-haiku-5-5: {input: 0.1, output: 0.5, long: {above: 100000, input: 0.5, output: 2.5}}
  claude-haiku-4-5: {input: 1, output: 5}

  gpt-6.2-astra: {input: 8, output: 40, cache_read: 0.4, long: {above: 272000, input: 16, output: 60}}
  gpt-6.2-sol: {input: 2, output: 10, cache_read: 0.1, long: {above: 272000, input: 4, output: 15}}
  gpt-6.1-sol: {input: 2, output: 10, cache_read: 0.1, long: {above: 272000, input: 4, output: 15}}
  gpt-6.1-terra: {input: 1, output: 5, cache_read: 0.05, long: {above: 272000, input: 2, output: 7.5}}
  gpt-6-luna: {input: 0.1, output: 0.5, long: {above: 272000, input: 0.2, output: 0.75}}
  gpt-5.5: {input: 5, output: 30, long: {above: 272000, input: 10, output: 45}}
  gpt-5.4: {input: 2.5, output: 15, long: {above: 272000, input: 5, output: 22.5}}
  gpt-5.4-mini: {input: 0.75, output: 4.5}
  gpt-5.3-codex: {input: 1.75, output: 14}
  gpt-5.2: {input: 1.75, output: 14}

  gemini-4-carbon: {input: 4, output: 20, cache_read: 0.2}
  gemini-3.8-flash: {input: 0.75, output: 3.75}
  gemini-3.5-flash-lite: {input: 0.3, output: 2.5}
  gemini-3.1-pro-preview: {input: 2, output: 12, long: {above: 200000, input: 4, output: 18}}
  gemini-3-flash-preview: {input: 0.5, output: 3}
