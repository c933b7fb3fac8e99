openapi: 3.1.0
info:
  title: Orchestra
  version: "1"
  description: >-
    Starts, watches and controls runs. A `pipeline` in a path is a run: its id, a unique prefix of one, or `last`.
    Objects may gain fields.
security: [{token: []}]

paths:
  /openapi.json:
    get:
      operationId: getDescription
      summary: This document
      responses:
        "200": {description: It, content: {application/json: {schema: {type: object}}}}
        default: &error {$ref: "#/components/responses/Error"}

  /pipelines:
    get:
      operationId: listRuns
      summary: The runs of every project. Those that wait for an answer come first, then the newest.
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 0}}
        - {name: search, in: query, description: Part of the id or of the name of the pipeline or project, schema: {type: string}}
        - {name: status, in: query, schema: {$ref: "#/components/schemas/Status"}}
      responses:
        "200":
          description: They. A damaged run is left out.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Summary"}}}}
        default: *error
    post:
      operationId: startRun
      summary: Start a run, in the server's folder and with its configuration
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Give `source` or `pipeline`.
              allOf: [&options {$ref: "#/components/schemas/Options"}]
              properties:
                source: {type: string, description: The text of a DOT file}
                pipeline: {type: string, description: "The name of a built-in pipeline, or of a file on the server"}
                simulate: {type: boolean}
                workspace: {enum: [worktree, here]}
                base: {type: string}
      responses:
        "201": &run {$ref: "#/components/responses/Run"}
        default: *error

  /pipelines/{id}:
    parameters: [&id {$ref: "#/components/parameters/id"}]
    get:
      operationId: getRun
      summary: A run, as `orchestra show --json` prints it
      responses: {"200": *run, default: *error}

  /pipelines/{id}/events:
    parameters: [*id]
    get:
      operationId: followRun
      summary: The run's turns as server-sent events, past and future
      description: >-
        An event's `id` is the turn's number and its `data` is a Turn. The stream stays open while the run is going,
        queued or paused, and ends after the last turn of a run that is none of those.
      parameters:
        - {name: Last-Event-ID, in: header, description: Start after this turn, schema: {type: integer, minimum: 0}}
        - {name: after, in: query, description: The same. The header outranks it., schema: {type: integer, minimum: 0}}
        - &brief {name: brief, in: query, description: "Send only `turn`, `type`, `node`, `time`, `text` and `step`", schema: {type: boolean}}
      responses:
        "200": {description: The stream, content: {text/event-stream: {schema: {type: string}}}}
        default: *error

  /pipelines/{id}/graph:
    parameters: [*id]
    get:
      operationId: drawRun
      summary: The run's picture, as `orchestra graph` draws it
      parameters:
        - {name: child, in: query, description: Draw the child pipeline of this node, schema: {type: string}}
        - {name: direction, in: query, schema: {enum: [down, right]}}
      responses:
        "200": {description: It, content: {image/svg+xml: {schema: {type: string}}}}
        default: *error

  /pipelines/{id}/questions:
    parameters: [*id]
    get:
      operationId: listQuestions
      summary: The questions that wait for an answer
      responses:
        "200": {description: They, content: {application/json: {schema: &questions {type: array, items: {$ref: "#/components/schemas/Question"}}}}}
        default: *error

  /pipelines/{id}/questions/{qid}/answer:
    parameters: [*id, {name: qid, in: path, required: true, schema: {type: string}}]
    post:
      operationId: answerQuestion
      summary: Answer a question. The process that holds the run goes on with it; if none does, the server.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                choice: {type: string, description: "A choice's key, label or target, or `#N` for the Nth. In a chat, only its label."}
                text: {type: string, description: "A remark that goes with the choice; alone, a free answer or a message in a chat"}
                turn: {type: integer, minimum: 0, description: "The question's `turn`. If the gate has asked anew since, the answer is refused with 409."}
      responses: {"200": *run, default: *error}

  /pipelines/{id}/cancel:
    parameters: [*id]
    post:
      operationId: cancelRun
      summary: Stop a run, whichever process holds it, and wait until it has stopped
      responses: {"200": *run, default: *error}

  /pipelines/{id}/resume:
    parameters: [*id]
    post:
      operationId: resumeRun
      summary: Go on from a crash, a pause or the step that failed
      requestBody:
        content:
          application/json:
            schema:
              type: object
              allOf: [*options]
              properties: {from: {type: string, description: Go on from this node instead}}
      responses: {"200": *run, default: *error}

  /pipelines/{id}/steer:
    parameters: [*id]
    post:
      operationId: steerRun
      summary: Send a message to the run's agent, which reads it before its next turn
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [text], properties: {text: {type: string}}}}}
      responses: {"200": *run, default: *error}

  /pipelines/{id}/fork:
    parameters: [*id]
    post:
      operationId: forkRun
      summary: Start a new run from any turn of this one
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [at]
              allOf: [*options]
              properties:
                at: {type: [integer, string], description: "A turn's number, `NODE` or `NODE:N`. A step's `id` less one runs that step again."}
                message: {type: string, description: Said to the agent before its next turn}
      responses: {"201": *run, default: *error}

  /pipelines/{id}/checkpoint:
    parameters: [*id]
    get:
      operationId: getCheckpoint
      summary: The run as it stands, in the form of `checkpoint.json`
      responses:
        "200":
          description: It
          content:
            application/json:
              schema:
                type: object
                required: [timestamp, status, current_node, completed_nodes, node_retries, context]
                properties:
                  timestamp: &time {type: string, format: date-time}
                  status: {$ref: "#/components/schemas/Status"}
                  current_node: &maybe_text {type: [string, "null"]}
                  completed_nodes: &texts {type: array, items: {type: string}}
                  node_retries: {type: object}
                  context: {type: object}
        default: *error

  /pipelines/{id}/context:
    parameters: [*id]
    get:
      operationId: getContext
      summary: The context's keys and values
      responses:
        "200": {description: They, content: {application/json: {schema: {type: object}}}}
        default: *error

  /pipelines/{id}/timeline:
    parameters: [*id]
    get:
      operationId: getTimeline
      summary: The run's steps and scopes, in the order that they started
      parameters:
        - name: after
          in: query
          description: The `turn` of an earlier reply. Only what may have changed since is sent.
          schema: {type: integer, minimum: 0}
      responses:
        "200":
          description: They
          content:
            application/json:
              schema:
                type: object
                required: [run, turn, now, goal, questions, steps, scopes]
                properties:
                  run: {$ref: "#/components/schemas/Summary"}
                  turn: {type: integer, description: The number of the latest turn}
                  now: {type: string, format: date-time, description: The server's clock}
                  goal: {type: string}
                  result: {description: What the run printed; null until it has succeeded or failed}
                  questions: *questions
                  steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
                  scopes: {type: array, items: {$ref: "#/components/schemas/Scope"}}
        default: *error

  /pipelines/{id}/steps/{step}:
    parameters: [*id, {name: step, in: path, required: true, schema: {type: integer, minimum: 0}}]
    get:
      operationId: getStep
      summary: One step, with its prompt and its output. `turns?step=` has its agent's turns.
      responses:
        "200":
          description: It
          content:
            application/json:
              schema:
                type: object
                allOf: [{$ref: "#/components/schemas/Step"}]
                required: [system_prompt, prompt, output, command, notes, question, shown, answers, warnings, open_turn]
                properties:
                  system_prompt: *maybe_text
                  prompt: *maybe_text
                  output: {type: [string, "null"], description: "A model's reply, a command's stdout or a report"}
                  command:
                    type: [object, "null"]
                    properties: {command: {type: string}, stderr: {type: string}, exit_code: {type: integer}}
                  data: {description: The JSON that matched the node's `output_schema`}
                  notes: *maybe_text
                  context_updates: {type: object}
                  question: *maybe_text
                  shown: *maybe_text
                  answers: {type: array, items: {type: [object, "null"], description: "`choice` and `text`; null if nobody answered in time"}}
                  warnings: {type: array, items: {type: string}, description: With the reasons of requests that failed}
                  open_turn: {type: [integer, "null"], description: The `turn_begun` of a reply whose tool calls are still at work}
        default: *error

  /pipelines/{id}/turns:
    parameters: [*id]
    get:
      operationId: listTurns
      summary: The run's turns, in order. A reply may hold fewer than `limit`; ask again after its last until one is empty.
      parameters:
        - {name: after, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 200}}
        - {name: step, in: query, description: Only this step's, schema: {type: integer, minimum: 0}}
        - {name: type, in: query, description: "Only those of this type, such as `agent_turn`", schema: {type: string}}
        - *brief
      responses:
        "200": {description: They, content: {application/json: {schema: {type: array, items: &turn {$ref: "#/components/schemas/Turn"}}}}}
        default: *error

  /pipelines/{id}/turns/{turn}:
    parameters: [*id, {name: turn, in: path, required: true, schema: {type: integer, minimum: 0}}]
    get:
      operationId: getTurn
      summary: One turn
      responses:
        "200": {description: It, content: {application/json: {schema: *turn}}}
        default: *error

  /pipelines/{id}/diff:
    parameters: [*id]
    get:
      operationId: getDiff
      summary: What the run, one step or one agent turn did to the files
      parameters:
        - {name: step, in: query, schema: {type: integer, minimum: 0}}
        - {name: turn, in: query, description: That of an `agent_turn`, schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: It
          content:
            application/json:
              schema:
                type: object
                required: [patch, reason]
                properties:
                  patch: {type: [string, "null"], description: "In git's form. Empty if nothing changed; null if that is not known."}
                  reason: {type: [string, "null"], description: Why it is not known, or not whole}
        default: *error

  /pipelines/{id}/costs:
    parameters: [*id]
    get:
      operationId: getCosts
      summary: What the run has used, by node and by model, the dearest first
      responses:
        "200":
          description: It
          content:
            application/json:
              schema:
                type: object
                required: [total, nodes, models]
                properties:
                  total: &usage {$ref: "#/components/schemas/Usage"}
                  nodes:
                    type: array
                    items: {type: object, required: [node, calls, usage], properties: {node: {type: string}, calls: {type: integer}, usage: *usage}}
                  models:
                    type: array
                    items: {type: object, required: [model, calls, usage], properties: {model: {type: string}, calls: {type: integer}, usage: *usage}}
        default: *error

components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
  responses:
    Run:
      description: The run
      content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
    Error:
      description: >-
        400: bad input, and nothing was done. 401: no token, or the wrong one. 403: a foreign `Host` or `Origin`.
        404: no such run, question, step or turn. 409: the run's state does not allow it. 413: the body is too large.
        500: the store failed. 503: the server is stopping.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {type: string}
              fix: {type: string}
              diagnostics: {type: array, items: {type: object}, description: As `orchestra validate --json` gives them}
  schemas:
    Status: {enum: [running, paused, interrupted, cancelled, failed, succeeded]}
    Usage:
      type: object
      required: [input_tokens, output_tokens, cost_usd]
      properties:
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        cache_read_tokens: {type: integer}
        cache_write_tokens: {type: integer}
        cost_usd: {type: [number, "null"], description: Null if a model has no price}
        estimated: {type: boolean}
    Options:
      type: object
      description: As the options of `orchestra run`
      properties:
        inputs: {type: object, description: A value that is not text is given as its JSON}
        provider: {type: string}
        model: {type: string}
        backend: {type: string}
        script: {type: string, description: The name of a file on the server}
        max_cost: {type: number, minimum: 0}
        max_tokens: {type: integer, minimum: 0}
        max_time: {type: string, examples: [2h]}
        max_visits: {type: integer, minimum: 0}
        auto_approve: {type: boolean}
    Summary:
      type: object
      required: [run, status, queued, waiting, pipeline, project, started, elapsed_ms, usage, failure, pause, dir, workspace, forked_from]
      properties:
        run: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        queued: {type: boolean, description: "It is `running`, but waits for a place"}
        waiting: {type: integer, description: How many questions are open}
        pipeline: {type: string}
        file: {type: string}
        project: {type: string}
        started: *time
        elapsed_ms: {type: integer, description: "Time spent running, up to its latest turn"}
        updated: {type: [string, "null"], format: date-time, description: The time of its latest turn}
        usage: *usage
        failure: {type: [object, "null"], properties: {node: {type: string}, reason: {type: string}}}
        pause:
          type: [object, "null"]
          properties: {kind: {enum: [answer, account, cost, tokens, time, queue, worker, record]}, message: {type: string}}
        exit_code: {type: [integer, "null"]}
        simulated: {type: boolean}
        scripted: {type: boolean}
        server: {type: string, description: "The project of the server that drives it; absent for other runs"}
        remote:
          type: object
          description: Of a run on workers; absent for other runs
          required: [task_queue, worker, waits, items, is_an_item, known_cost_usd]
          properties:
            task_queue: {type: string}
            worker: {type: [string, "null"], description: The one that took it up last}
            waits: {type: [string, "null"], description: "Why no worker has it, though it is `running`"}
            items: {type: array, items: {type: string}, description: The runs of its distributed items that are out}
            is_an_item: {type: boolean}
            known_cost_usd: {type: number, description: "Of the calls that have a cost, which is what a budget holds. An item's are only its own."}
        dir: {type: string}
        workspace: {type: [object, "null"], properties: {path: {type: string}, branch: {type: string}}}
        forked_from: {type: [object, "null"], properties: {run: {type: string}, turn: {type: integer}, usage: *usage}}
    Run:
      type: object
      allOf: [{$ref: "#/components/schemas/Summary"}]
      required: [path, context, questions]
      properties:
        path: *texts
        context: {type: object}
        result: {}
        questions: {type: array, items: {type: object}}
        warnings: {type: array, items: {type: string}, description: "Only in the reply that starts, resumes or forks it"}
    Question:
      type: object
      required: [id, node, text, choices, kind, shown, turn]
      properties:
        id: {type: string}
        node: {type: string}
        text: {type: string}
        shown: {type: string, description: "What the question is about: the last step's output, or in a chat the model's reply"}
        kind: {enum: [choice, yes_no, text, chat], description: "`text` and `chat` take a free answer too"}
        turn: {type: integer, description: The turn that asked it}
        deadline: {type: [string, "null"], format: date-time}
        choices:
          type: array
          items: {type: object, required: [key, label], properties: {key: {type: string}, label: {type: string}, target: *maybe_text}}
    Step:
      type: object
      description: One attempt at one visit of a node
      required: [id, node, item, scope, visit, attempt, type, state, outcome, reason, started, ended, elapsed_ms, usage, model, agent_turns, has_diff, last_turn]
      properties:
        id: {type: integer, description: The number of its first turn}
        node: {type: string, description: "A child's node reads `parent/child`"}
        item: *maybe_text
        scope: {type: integer, description: 0 is the run's own}
        visit: {type: integer}
        attempt: {type: integer}
        type: {enum: [start, exit, conditional, tool, codergen, human, parallel, fan_in, child, wait, commit, pull_request, custom, items]}
        state: {enum: [running, waiting, ended, cancelled, unfinished]}
        outcome: {type: [string, "null"], description: "`success`, `partial_success`, `fail`, `retry`, `skipped` or a word of the pipeline's own"}
        reason: {type: [string, "null"], description: Why it failed}
        started: *time
        ended: {type: [string, "null"], format: date-time}
        elapsed_ms: {type: [integer, "null"]}
        usage: *usage
        model: *maybe_text
        agent_turns: {type: integer}
        has_diff: {type: boolean}
        last_turn: {type: integer}
    Scope:
      type: object
      description: A branch, an item or a child pipeline
      required: [id, parent, node, name, turn, status]
      properties:
        id: {type: integer}
        parent: {type: integer}
        node: {type: string, description: The node that started it}
        name: {type: string}
        turn: {type: integer, description: The turn that opened it}
        status: {type: [string, "null"], description: Null until it ends}
    Turn:
      type: object
      description: As `orchestra log --json` prints it, with `text` and `step`
      required: [turn, type, node, time, text, step]
      properties:
        turn: {type: integer}
        type: {type: string}
        node: *maybe_text
        time: *time
        text: {type: string, description: The line that `orchestra log` prints}
        step: {type: [integer, "null"], description: The id of the step that it is about}
