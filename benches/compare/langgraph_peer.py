"""The benchmark's work in LangGraph: `langgraph_peer.py WORK COUNT HOME`, or `version`.

This is the quickest configuration found that keeps every output and syncs each step
before the next begins:

- `durability="sync"`, with SQLite's `synchronous=FULL` on a write-ahead log, as in
  Orchestra. Anything less can lose a finished step. So can the functional API, which
  does not wait for a task's writes.
- A `DeltaChannel` that never takes a snapshot, so that a step stores only its own
  output. The default of one in 100 steps triples the store.
- One node that loops. A checkpoint of a chain lists every node so far, which takes
  twice the processor time and 15 times the disk.
- `Command(goto=...)`, which is a little quicker than a conditional edge.

Keeping only the latest output, an exclusive lock, a shorter log and fewer threads for
the branches gained nothing.
"""

import platform
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send

NEVER = 10**9


def extend(outputs: list[str], writes: Sequence[list[str]]) -> list[str]:
    return outputs + [output for write in writes for output in write]


class State(TypedDict):
    outputs: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=NEVER)]


def bash(script: str) -> str:
    command = ["bash", "-c", script]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def loop(count: int, work: Callable[[int], str]) -> Any:
    def step(state: State) -> Any:
        done = len(state["outputs"])
        following = "step" if done + 1 < count else END
        return Command(update={"outputs": [work(done)]}, goto=following)

    return StateGraph(State).add_node("step", step).add_edge(START, "step")


def fan(count: int) -> Any:
    def nap(state: State) -> State:
        return {"outputs": [bash("sleep 0.1")]}

    def start(state: State) -> Any:
        return [Send("nap", {}) for _ in range(count)]

    return StateGraph(State).add_node("nap", nap).add_conditional_edges(START, start)


def compile_chain(count: int) -> int:
    def step(state: State) -> State:
        return {"outputs": [""]}

    # The start and the end count as nodes, as they do in a DOT file.
    names = [f"s{index}" for index in range(count - 2)]
    graph = StateGraph(State).add_sequence([(name, step) for name in names])
    compiled = graph.add_edge(START, names[0]).add_edge(names[-1], END).compile()
    return len(compiled.builder.nodes) + 2


def run(graph: Any, count: int, home: Path) -> str:
    home.mkdir()
    with closing(sqlite3.connect(home / "store.db", check_same_thread=False)) as store:
        store.execute("PRAGMA synchronous=FULL")
        compiled = graph.compile(checkpointer=SqliteSaver(store))
        config = {
            "configurable": {"thread_id": "bench"},
            "recursion_limit": count + 2,
            "max_concurrency": count,
        }
        outputs = compiled.invoke({"outputs": []}, config, durability="sync")["outputs"]
    return f"{len(outputs)} {outputs[-1]}"


def main(arguments: list[str]) -> str:
    match arguments:
        case ["steps", count, home]:
            replies = Path("replies.txt").read_text().splitlines()
            return run(loop(int(count), replies.__getitem__), int(count), Path(home))
        case ["commands", count, home]:
            return run(loop(int(count), lambda _: bash("true")), int(count), Path(home))
        case ["branches", count, home]:
            return run(fan(int(count)), int(count), Path(home))
        case ["compile", count, _]:
            return str(compile_chain(int(count)))
        case ["version"]:
            python = platform.python_version()
            return f"LangGraph {version('langgraph')}, on Python {python}"
    sys.exit(f"unknown work: {arguments}")


if __name__ == "__main__":
    print(main(sys.argv[1:]))
