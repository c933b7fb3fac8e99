//! Parses a script into lists, pipelines and commands, to find out which exit statuses count.
//! Quoted text, substitutions and here-documents are opaque.

use std::ops::Range;

use super::commands::skeleton;
use super::scan::Scan;

/// Deeper scripts are not parsed, which bounds the recursion.
const MAX_DEPTH: usize = 64;

/// The tokens that end a list of commands.
const LIST_ENDS: [&str; 12] =
    [")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&"];

/// Longer operators come before their prefixes.
const OPERATORS: [&str; 12] = [";;&", ";;", ";&", "&&", "||", "|&", ";", "&", "|", "(", ")", "\n"];

/// What follows a pipeline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Separator {
    And,
    Or,
    Background,
    /// `;`, a line break, or the end of the list.
    Sequence,
}

pub(super) struct ShellPipeline<'a> {
    pub span: Range<usize>,
    pub stages: Vec<ShellCommand<'a>>,
    pub is_negated: bool,
    pub separator: Separator,
}

pub(super) type CommandList<'a> = Vec<ShellPipeline<'a>>;

#[derive(Default)]
pub(super) struct ShellCommand<'a> {
    pub span: Range<usize>,
    /// The words of a simple command, as written.
    pub words: Vec<&'a str>,
    /// The lists that an `if`, `while` or `until` tests.
    pub conditions: Vec<CommandList<'a>>,
    /// The lists of a compound command that can give it its exit status.
    pub bodies: Vec<CommandList<'a>>,
    /// The name of the function that this defines, with `bodies` as its body.
    pub function: Option<&'a str>,
}

impl<'a> ShellCommand<'a> {
    /// The words from the program on, without assignments, redirections and launchers such as `env`.
    pub fn argv(&self) -> &[&'a str] {
        const LAUNCHERS: [&str; 7] =
            ["env", "command", "sudo", "stdbuf", "nice", "busybox", "time"];
        let mut words = self.words.as_slice();
        while let [word, rest @ ..] = words {
            if word.ends_with(['<', '>']) {
                words = rest.get(1..).unwrap_or_default();
            } else if word.trim_start_matches(char::is_numeric).starts_with(['<', '>', '-'])
                || word.contains('=')
                || LAUNCHERS.contains(&program_name(word))
            {
                words = rest;
            } else {
                break;
            }
        }
        words
    }

    /// Whether `set -e` is on after this command, if the command changes it.
    pub fn errexit(&self) -> Option<bool> {
        let ["set", options @ ..] = self.argv() else { return None };
        let mut errexit = None;
        for (at, option) in options.iter().enumerate().take_while(|(_, it)| **it != "--") {
            let is_named = option.ends_with('o') && options.get(at + 1) == Some(&"errexit");
            if option.starts_with(['-', '+']) && (is_named || option.contains('e')) {
                errexit = Some(option.starts_with('-'));
            }
        }
        errexit
    }

    /// The name of the program. Empty for a compound command.
    pub fn program(&self) -> &'a str {
        self.argv().first().map_or("", |word| program_name(word))
    }
}

/// The program's name without its folder and quotes: `"/usr/bin/tail"` gives `tail`.
pub(super) fn program_name(word: &str) -> &str {
    let word = word.split(['<', '>']).next().unwrap_or(word);
    word.rsplit('/').next().unwrap_or(word).trim_matches(['"', '\'', '\\'])
}

/// `None` for a script with a syntax error, which the shell will report.
pub(super) fn parse(code: &str) -> Option<CommandList<'_>> {
    let mut parser = Parser { code, tokens: tokens(code), at: 0, depth: 0 };
    let list = parser.list()?;
    parser.peek().is_empty().then_some(list)
}

/// The byte ranges of the script's words and operators.
fn tokens(code: &str) -> Vec<Range<usize>> {
    let scan = Scan::of(code);
    let mut text = skeleton(code, &scan).into_bytes();
    for substitution in &scan.expansions {
        text[substitution.clone()].fill(b'%');
    }
    for heredoc in &scan.heredocs {
        // A here-document inside a substitution is already part of that word.
        if heredoc.is_top_level {
            text[heredoc.body.start..heredoc.closer.end].fill(b' ');
        }
    }
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let rest @ [first, ..] = &text[at..] {
        if matches!(first, b' ' | b'\t') {
            at += 1;
            continue;
        }
        let operator = OPERATORS.iter().find(|operator| rest.starts_with(operator.as_bytes()));
        let length = match operator {
            Some(operator) if !rest.starts_with(b"&>") => operator.len(),
            _ => word_length(rest),
        };
        tokens.push(at..at + length);
        at += length;
    }
    tokens
}

/// A word includes redirections such as `2>&1`, and the parentheses of `<(a)`, `a=(b)` and `@(a|b)`.
fn word_length(text: &[u8]) -> usize {
    let (mut open, mut previous) = (0, b' ');
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'(' if open > 0 || b"<>=@?*+".contains(&previous) => open += 1,
            b')' if open > 0 => open -= 1,
            _ if open > 0 => {}
            b'&' if at == 0 || b"<>".contains(&previous) => {}
            b'|' if previous == b'>' => {}
            b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' => return at,
            _ => {}
        }
        previous = byte;
    }
    text.len()
}

struct Parser<'a> {
    code: &'a str,
    tokens: Vec<Range<usize>>,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// The next token, or an empty string at the end of the script.
    fn peek(&self) -> &'a str {
        self.token(self.at)
    }

    fn token(&self, index: usize) -> &'a str {
        self.tokens.get(index).and_then(|span| self.code.get(span.clone())).unwrap_or_default()
    }

    fn next(&mut self) -> Option<&'a str> {
        let token = Some(self.peek()).filter(|token| !token.is_empty())?;
        self.at += 1;
        Some(token)
    }

    fn accept(&mut self, token: &str) -> bool {
        let is_next = self.peek() == token;
        self.at += usize::from(is_next);
        is_next
    }

    fn skip_past(&mut self, token: &str) -> Option<()> {
        while self.next()? != token {}
        Some(())
    }

    fn skip_line_breaks(&mut self) {
        while self.accept("\n") {}
    }

    /// The byte range from the token at `first` to the last token read.
    fn span_from(&self, first: usize) -> Option<Range<usize>> {
        let read = self.tokens.get(first..self.at)?;
        Some(read.first()?.start..read.last()?.end)
    }

    fn list(&mut self) -> Option<CommandList<'a>> {
        let mut list = Vec::new();
        self.skip_line_breaks();
        while !self.peek().is_empty() && !LIST_ENDS.contains(&self.peek()) {
            list.push(self.pipeline()?);
            self.skip_line_breaks();
        }
        Some(list)
    }

    fn list_until(&mut self, end: &str) -> Option<CommandList<'a>> {
        let list = self.list()?;
        self.accept(end).then_some(list)
    }

    fn pipeline(&mut self) -> Option<ShellPipeline<'a>> {
        let first = self.at;
        if self.peek() == "time" && ["(", "{", "!"].contains(&self.token(self.at + 1)) {
            self.at += 1;
        }
        let is_negated = self.accept("!");
        let mut stages = vec![self.command()?];
        while self.accept("|") || self.accept("|&") {
            self.skip_line_breaks();
            stages.push(self.command()?);
        }
        let span = self.span_from(first)?;
        let separator = if self.accept("&&") {
            Separator::And
        } else if self.accept("||") {
            Separator::Or
        } else if self.accept("&") {
            Separator::Background
        } else {
            self.accept(";");
            Separator::Sequence
        };
        Some(ShellPipeline { span, stages, is_negated, separator })
    }

    fn command(&mut self) -> Option<ShellCommand<'a>> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let (first, mut command) = (self.at, ShellCommand::default());
        match self.next()? {
            "(" => command.bodies.push(self.list_until(")")?),
            "{" => command.bodies.push(self.list_until("}")?),
            "if" => self.if_clause(&mut command)?,
            "case" => self.case_clause(&mut command)?,
            "while" | "until" => {
                command.conditions.push(self.list_until("do")?);
                command.bodies.push(self.list_until("done")?);
            }
            "for" | "select" => {
                self.skip_past("do")?;
                command.bodies.push(self.list_until("done")?);
            }
            "[[" => {
                self.skip_past("]]")?;
                command.words.push("[[");
            }
            "function" => {
                let name = self.next()?;
                command = self.function(name)?;
            }
            word if OPERATORS.contains(&word) => return None,
            name if self.peek() == "(" => command = self.function(name)?,
            word => {
                command.words.push(word);
                while !OPERATORS.contains(&self.peek())
                    && let Some(word) = self.next()
                {
                    command.words.push(word);
                }
            }
        }
        self.skip_redirections();
        self.depth -= 1;
        Some(ShellCommand { span: self.span_from(first)?, ..command })
    }

    fn skip_redirections(&mut self) {
        while !OPERATORS.contains(&self.peek())
            && !LIST_ENDS.contains(&self.peek())
            && self.next().is_some()
        {}
    }

    fn function(&mut self, name: &'a str) -> Option<ShellCommand<'a>> {
        if self.accept("(") && !self.accept(")") {
            return None;
        }
        self.skip_line_breaks();
        Some(ShellCommand { function: Some(name), ..self.command()? })
    }

    fn if_clause(&mut self, command: &mut ShellCommand<'a>) -> Option<()> {
        loop {
            command.conditions.push(self.list_until("then")?);
            command.bodies.push(self.list()?);
            if !self.accept("elif") {
                break;
            }
        }
        if self.accept("else") {
            command.bodies.push(self.list()?);
        }
        self.accept("fi").then_some(())
    }

    fn case_clause(&mut self, command: &mut ShellCommand<'a>) -> Option<()> {
        self.skip_past("in")?;
        self.skip_line_breaks();
        while !self.accept("esac") {
            self.skip_past(")")?;
            command.bodies.push(self.list()?);
            if self.peek().starts_with(';') {
                self.at += 1;
            }
            self.skip_line_breaks();
        }
        Some(())
    }
}
