//! Generated pipelines, each with the result that shows that all its work was done.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use crate::bench::Folder;
use crate::process::{Expect, Sample, measure};
use crate::{Result, disk};

pub const REPLY_BYTES: usize = 2048;
pub const NAP: &str = "sleep 0.1";
pub const FILE: &str = "pipeline.dot";
const SCRIPT: &str = "script.yaml";

pub struct Pipeline {
    pub arguments: Vec<String>,
    pub result: String,
}

impl Pipeline {
    fn write(folder: &Folder, body: &str, report: &str, result: String) -> Result<Self> {
        let ends = format!("start [shape=Mdiamond]\nexit [shape=Msquare, report=\"{report}\"]");
        fs::write(folder.path.join(FILE), format!("digraph bench {{\n{ends}\n{body}\n}}\n"))?;
        Ok(Self { arguments: vec!["run".into(), FILE.into()], result })
    }

    /// Line by line, because this program's peak memory would count as its children's.
    fn scripted(mut self, folder: &Folder, lines: impl Iterator<Item = String>) -> Result<Self> {
        let mut script = BufWriter::new(File::create(folder.path.join(SCRIPT))?);
        writeln!(script, "nodes:")?;
        for line in lines {
            writeln!(script, "  {line}")?;
        }
        script.flush()?;
        self.arguments.extend(["--script".into(), SCRIPT.into()]);
        Ok(self)
    }

    pub fn run(&self, folder: &Folder) -> Result<Sample> {
        self.run_with(folder, |_| ())
    }

    pub fn run_with(&self, folder: &Folder, adjust: impl Fn(&mut Command)) -> Result<Sample> {
        let home = folder.new_home("home");
        let mut command = folder.orchestra(&home, &self.arguments);
        adjust(&mut command);
        let sample = measure(command, Expect::Exactly(&self.result))?;
        let (all, in_runs) = (disk::bytes_in(&home)?, disk::bytes_in(&home.join("runs"))?);
        Ok(Sample { store: (all - in_runs) as f64, disk: all as f64, ..sample })
    }
}

/// Random words, so that no two replies share a blob and compression gains little.
pub fn reply(step: usize) -> String {
    let mut random = fastrand::Rng::with_seed(step as u64);
    let is_inside = |at| (1..REPLY_BYTES - 1).contains(&at);
    let letter = |at| if is_inside(at) && random.u8(..6) == 0 { ' ' } else { random.lowercase() };
    (0..REPLY_BYTES).map(letter).collect()
}

/// What comes before each prompt.
#[derive(Clone, Copy)]
pub enum Fidelity {
    Truncate,
    Default,
}

impl Fidelity {
    fn attribute(self) -> &'static str {
        match self {
            Self::Truncate => "default_fidelity=truncate",
            Self::Default => "",
        }
    }
}

/// What follows the last step.
#[derive(Clone, Copy)]
pub enum End {
    Exit,
    /// Pauses the run until `gate` is answered with `Y`.
    Gate,
}

impl End {
    fn after(self, node: &str) -> String {
        match self {
            Self::Exit => format!("{node} -> exit"),
            Self::Gate => format!(
                "gate [shape=hexagon, question=\"Done?\"]\n\
                 {node} -> gate\ngate -> exit [label=\"[Y] Yes\"]"
            ),
        }
    }
}

/// Nodes `s0` to `sN`, one after another.
fn sequence(steps: usize, attributes: impl Fn(usize) -> String, end: End) -> String {
    let mut body = String::new();
    let mut previous = "start".to_owned();
    for step in 0..steps {
        body += &format!("s{step} [{}]; {previous} -> s{step}\n", attributes(step));
        previous = format!("s{step}");
    }
    body + &end.after(&previous)
}

fn prompt(step: usize) -> String {
    format!("prompt=\"Write part {step}.\"")
}

fn command(script: &str) -> String {
    format!("shape=parallelogram, tool_command=\"{script}\"")
}

pub fn chain(folder: &Folder, steps: usize, fidelity: Fidelity, end: End) -> Result<Pipeline> {
    let body = format!("{}\n{}", fidelity.attribute(), sequence(steps, prompt, end));
    let report = format!("{{{{ nodes.s{}.response }}}}", steps - 1);
    Pipeline::write(folder, &body, &report, reply(steps - 1))?
        .scripted(folder, (0..steps).map(|step| format!("s{step}: \"{}\"", reply(step))))
}

/// One agent node that is visited `steps` times. It has no script.
pub fn cycle(folder: &Folder, steps: usize, fidelity: Fidelity, end: End) -> Result<Pipeline> {
    let (fidelity, end) = (fidelity.attribute(), end.after("write"));
    let body = format!(
        "{fidelity}\nwrite [prompt=\"Write the next part.\", max_visits={steps}]\n\
         start -> write\nwrite -> write [max_visits={steps}, weight=1]\n{end}"
    );
    let report = "{{ nodes.write.visits }} {{ nodes.write.response }}";
    Pipeline::write(folder, &body, report, format!("{steps} {}", reply(steps - 1)))
}

pub fn scripted_cycle(folder: &Folder, steps: usize, fidelity: Fidelity) -> Result<Pipeline> {
    let entries = (0..steps).map(|step| format!("- reply: \"{}\"", reply(step)));
    cycle(folder, steps, fidelity, End::Exit)?
        .scripted(folder, ["write:".to_owned()].into_iter().chain(entries))
}

pub fn commands(folder: &Folder, steps: usize) -> Result<Pipeline> {
    let body = sequence(steps, |_| command("true"), End::Exit);
    let report = format!("{{{{ nodes.s{}.outcome }}}}", steps - 1);
    Pipeline::write(folder, &body, &report, "success".into())
}

/// Commands after an agent that can write, which puts them in the sandbox.
pub fn commands_after_an_agent(
    folder: &Folder,
    steps: usize,
    attributes: &str,
) -> Result<Pipeline> {
    let attributes = |step| match step {
        0 => prompt(step),
        _ => format!("{} {attributes}", command("true")),
    };
    let report = format!("{{{{ nodes.s{steps}.outcome }}}}");
    Pipeline::write(folder, &sequence(steps + 1, attributes, End::Exit), &report, "success".into())?
        .scripted(folder, std::iter::once("s0: Done.".to_owned()))
}

/// `limit` holds the fan-out's further attributes.
fn fan(folder: &Folder, count: usize, limit: &str, attributes: &str) -> Result<Pipeline> {
    let branches: String =
        (0..count).map(|it| format!("b{it} [{attributes}]; fan -> b{it} -> join\n")).collect();
    let body = format!(
        "fan [shape=component {limit}]\njoin [shape=tripleoctagon]\n\
         start -> fan\n{branches}join -> exit"
    );
    let report = "{{ parallel.results | length }} {{ parallel.fail_count }}";
    Pipeline::write(folder, &body, report, format!("{count} 0"))
}

pub fn napping_branches(folder: &Folder, count: usize) -> Result<Pipeline> {
    fan(folder, count, "max_parallel=0", &command(NAP))
}

pub fn scripted_branches(folder: &Folder, count: usize, limit: &str) -> Result<Pipeline> {
    fan(folder, count, limit, "prompt=\"Do your part.\"")?
        .scripted(folder, (0..count).map(|it| format!("b{it}: Did part {it}.")))
}

/// `limit` holds the node's further attributes.
pub fn items(folder: &Folder, count: usize, limit: &str) -> Result<Pipeline> {
    let body = format!(
        "inputs=parts\nstart -> each -> exit\n\
         each [prompt=\"Do part {{{{ item }}}}.\", for_each=parts, max_items={count} {limit}]"
    );
    let report = "{{ nodes.each.results | length }}";
    let mut pipeline = Pipeline::write(folder, &body, report, count.to_string())?;
    pipeline.arguments.push(format!("parts={}", serde_json::Value::from_iter(0..count)));
    let entries = (0..count).map(|it| format!("- reply: Did part {it}."));
    pipeline.scripted(folder, ["each:".to_owned()].into_iter().chain(entries))
}

/// One agent step. Each turn reads another file, so that it is not taken for a loop.
pub fn turns(folder: &Folder, count: usize) -> Result<Pipeline> {
    fs::create_dir(folder.path.join("notes"))?;
    for turn in 0..count {
        fs::write(folder.path.join(format!("notes/{turn}")), &reply(turn)[..64])?;
    }
    let most = count + 1;
    let body = format!("read [prompt=\"Read them.\", max_turns={most}]\nstart -> read -> exit");
    let head = ["read:", "- reply: Read them all.", "  turns:"].map(String::from);
    let calls = (0..count).map(|it| format!("  - calls: [{{tool: read-file, path: notes/{it}}}]"));
    Pipeline::write(folder, &body, "{{ nodes.read.response }}", "Read them all.".into())?
        .scripted(folder, head.into_iter().chain(calls))
}

pub fn printing(folder: &Folder, bytes: usize) -> Result<Pipeline> {
    let print =
        command(&format!("head -c {bytes} < <(yes A line of a long log.) && echo The end."));
    let body = format!("print [{print}]\nstart -> print -> exit");
    Pipeline::write(folder, &body, "{{ (tool.output | trim)[-8:] }}", "The end.".into())
}

/// A chain of this many nodes, with its start and exit, that is only validated.
pub fn validation(folder: &Folder, nodes: usize) -> Result<Pipeline> {
    let result = format!("{FILE}: valid, {nodes} nodes, {} edges", nodes - 1);
    let pipeline = Pipeline::write(folder, &sequence(nodes - 2, prompt, End::Exit), "", result)?;
    Ok(Pipeline { arguments: vec!["validate".into(), FILE.into()], ..pipeline })
}
