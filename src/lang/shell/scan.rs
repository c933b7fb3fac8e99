//! Finds out how each byte of a shell command is quoted.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quoting {
    Bare,
    Single,
    Double,
    /// `$'...'`
    Ansi,
    /// Inside `${...}`
    Parameter,
    Arithmetic,
    /// A comment or a line continuation, which is not part of any word.
    Comment,
    Heredoc,
    QuotedHeredoc,
    /// The word that opens or closes a here-document.
    Delimiter,
}

#[derive(Debug)]
pub(super) struct Heredoc {
    pub opener: Range<usize>,
    pub body: Range<usize>,
    pub closer: Range<usize>,
    pub quoted: bool,
    /// Whether the here-document is outside every substitution.
    pub is_top_level: bool,
}

impl Heredoc {
    pub fn holds(&self, at: usize) -> bool {
        self.opener.contains(&at) || self.body.contains(&at) || self.closer.contains(&at)
    }
}

/// A `<<WORD` whose body starts on the next line.
struct PendingHeredoc {
    opener: Range<usize>,
    strips_tabs: bool,
}

/// Deeper expansions are read as plain text, which bounds the recursion.
const MAX_DEPTH: usize = 64;

pub(super) struct Scan<'a> {
    /// The quoting of each byte read so far.
    pub quoting: Vec<Quoting>,
    pub heredocs: Vec<Heredoc>,
    /// The range of each arithmetic expression, including everything nested in it.
    pub arithmetic: Vec<Range<usize>>,
    /// The outermost substitutions and `${...}`s.
    pub expansions: Vec<Range<usize>>,
    text: &'a [u8],
    pending_heredocs: Vec<PendingHeredoc>,
    depth: usize,
}

impl<'a> Scan<'a> {
    pub fn of(command: &'a str) -> Self {
        let (text, quoting) = (command.as_bytes(), Vec::with_capacity(command.len()));
        let mut scan = Self {
            quoting,
            heredocs: Vec::new(),
            arithmetic: Vec::new(),
            expansions: Vec::new(),
            text,
            pending_heredocs: Vec::new(),
            depth: 0,
        };
        scan.code(None);
        scan
    }

    fn at(&self) -> usize {
        self.quoting.len()
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at()..]
    }

    fn take(&mut self, count: usize, quoting: Quoting) {
        self.quoting.resize((self.at() + count).min(self.text.len()), quoting);
    }

    fn take_until(&mut self, end: u8, quoting: Quoting) {
        self.take(self.rest().iter().take_while(|&&byte| byte != end).count(), quoting);
    }

    /// Reads a backslash and the byte that it escapes. A slot is never escaped.
    fn escape(&mut self, quoting: Quoting) {
        self.take(if self.rest().get(1) == Some(&0) { 1 } else { 2 }, quoting);
    }

    fn is_word_start(&self) -> bool {
        let last = self.at().checked_sub(1);
        last.is_none_or(|last| self.quoting[last] == Quoting::Bare && is_break(self.text[last]))
    }

    fn is_keyword(&self, word: &[u8]) -> bool {
        let after = self.rest().strip_prefix(word);
        self.is_word_start() && after.is_some_and(|rest| rest.first().is_none_or(|&b| is_break(b)))
    }

    /// Reads commands up to the `)` or backquote that closes a substitution.
    fn code(&mut self, closer: Option<u8>) {
        let (mut parentheses, mut cases) = (0_usize, 0_usize);
        while let rest @ [byte, ..] = self.rest() {
            // A `case` pattern ends with a `)` that has no matching `(`.
            if Some(*byte) == closer && (*byte == b'`' || parentheses + cases == 0) {
                return self.take(1, Quoting::Double);
            }
            match rest {
                [b'\\', b'\n', ..] => self.take(2, Quoting::Comment),
                [b'\\', ..] => self.escape(Quoting::Double),
                [b'#', ..] if self.is_word_start() => self.take_until(b'\n', Quoting::Comment),
                [b'(', b'(', ..] => self.arithmetic(*b"()"),
                [b'<', b'<', b'<', ..] => self.take(3, Quoting::Bare),
                [b'<', b'<', ..] => self.open_heredoc(),
                [b'\n', ..] => self.end_line(),
                _ if self.quotes() || self.expansion(false) => {}
                _ => {
                    parentheses += usize::from(*byte == b'(');
                    parentheses = parentheses.saturating_sub(usize::from(*byte == b')'));
                    cases += usize::from(self.is_keyword(b"case") && self.is_command_start());
                    cases = cases.saturating_sub(usize::from(self.is_keyword(b"esac")));
                    self.take(1, Quoting::Bare);
                }
            }
        }
    }

    fn is_command_start(&self) -> bool {
        let mut before = self.text[..self.at()].iter().rev().skip_while(|b| b" \t".contains(b));
        let trimmed = self.text[..self.at()].trim_ascii_end();
        before.next().is_none_or(|byte| b"\n;&|({`".contains(byte))
            || [&b"do"[..], b"then", b"else"].iter().any(|word| trimmed.ends_with(word))
    }

    /// Reads a quoted string, if one starts here.
    fn quotes(&mut self) -> bool {
        match self.rest() {
            [b'\'', ..] => {
                self.take(1, Quoting::Single);
                self.take_until(b'\'', Quoting::Single);
                self.take(1, Quoting::Single);
            }
            [b'$', b'\'', ..] => {
                self.take(2, Quoting::Ansi);
                self.string(Some(b'\''), Quoting::Ansi);
            }
            [b'"', ..] => {
                self.take(1, Quoting::Double);
                self.string(Some(b'"'), Quoting::Double);
            }
            _ => return false,
        }
        true
    }

    fn string(&mut self, closer: Option<u8>, quoting: Quoting) {
        while let [byte, ..] = self.rest() {
            match byte {
                _ if Some(*byte) == closer => return self.take(1, quoting),
                b'\\' => self.escape(quoting),
                _ if quoting != Quoting::Ansi && self.expansion(true) => {}
                _ => self.take(1, quoting),
            }
        }
    }

    /// Reads `$((...))`, `$(...)`, `${...}` or backquotes, if one starts here.
    fn expansion(&mut self, in_string: bool) -> bool {
        if self.depth == MAX_DEPTH {
            return false;
        }
        let start = self.at();
        self.depth += 1;
        match self.rest() {
            [b'$', b'(', b'(', ..] | [b'$', b'[', ..] => {
                self.take(1, Quoting::Arithmetic);
                self.arithmetic(if self.rest().starts_with(b"[") { *b"[]" } else { *b"()" });
            }
            [b'$', b'(', ..] => {
                self.take(2, Quoting::Bare);
                self.code(Some(b')'));
            }
            [b'`', ..] => {
                self.take(1, Quoting::Bare);
                self.code(Some(b'`'));
            }
            [b'$', b'{', ..] => self.parameter(in_string),
            _ => {}
        }
        self.depth -= 1;
        if self.depth == 0 && self.at() > start {
            self.expansions.push(start..self.at());
        }
        self.at() > start
    }

    fn arithmetic(&mut self, [opener, closer]: [u8; 2]) {
        let (start, mut open) = (self.at(), 0_usize);
        while let [byte, ..] = self.rest() {
            if self.expansion(true) {
                continue;
            }
            open += usize::from(*byte == opener);
            open = open.saturating_sub(usize::from(*byte == closer));
            self.take(1, Quoting::Arithmetic);
            if open == 0 {
                break;
            }
        }
        self.arithmetic.push(start..self.at());
    }

    fn parameter(&mut self, in_string: bool) {
        self.take(2, Quoting::Parameter);
        let name =
            self.rest().iter().take_while(|b| b.is_ascii_alphanumeric() || b"_@*#!".contains(b));
        self.take(name.count(), Quoting::Parameter);
        if self.rest().starts_with(b"[") {
            self.arithmetic(*b"[]");
        }
        let is_slice = matches!(self.rest(), [b':', next, ..] if !b"-=?+".contains(next));
        let quoting = if is_slice { Quoting::Arithmetic } else { Quoting::Parameter };
        let start = self.at();
        while let [byte, ..] = self.rest() {
            match byte {
                b'}' => {
                    self.arithmetic.extend(is_slice.then_some(start..self.at()));
                    return self.take(1, Quoting::Parameter);
                }
                b'\\' => self.escape(quoting),
                b'\'' if in_string => self.take(1, quoting),
                _ if self.quotes() || self.expansion(in_string) => {}
                _ => self.take(1, quoting),
            }
        }
    }

    fn open_heredoc(&mut self) {
        let strips_tabs = self.rest().starts_with(b"<<-");
        self.take(2 + usize::from(strips_tabs), Quoting::Bare);
        self.take(self.rest().iter().take_while(|b| b" \t".contains(b)).count(), Quoting::Bare);
        let (start, mut quote) = (self.at(), None);
        let word = self.rest().iter().take_while(|&&byte| {
            match quote {
                None if byte == b'\'' || byte == b'"' => quote = Some(byte),
                None => return !is_break(byte),
                Some(open) if open == byte => quote = None,
                Some(_) => {}
            }
            true
        });
        self.take(word.count(), Quoting::Delimiter);
        self.pending_heredocs.push(PendingHeredoc { opener: start..self.at(), strips_tabs });
    }

    /// Reads a line break, and the bodies of the here-documents that the line opened.
    fn end_line(&mut self) {
        self.take(1, Quoting::Bare);
        for PendingHeredoc { opener, strips_tabs } in std::mem::take(&mut self.pending_heredocs) {
            let mut word = self.text[opener.clone()].to_vec();
            word.retain(|byte| !b"'\"\\".contains(byte));
            let quoted = word.len() < opener.len();
            let mut body = self.at()..self.at();
            let mut closer = self.text.len()..self.text.len();
            for line in self.rest().split(|&byte| byte == b'\n') {
                let tabs = line.iter().take_while(|&&byte| strips_tabs && byte == b'\t').count();
                if line[tabs..] == word {
                    closer = body.end..body.end + line.len();
                    break;
                }
                body.end = (body.end + line.len() + 1).min(self.text.len());
            }
            if quoted {
                self.take(body.len(), Quoting::QuotedHeredoc);
            } else {
                let whole = self.text;
                self.text = &whole[..body.end];
                self.string(None, Quoting::Heredoc);
                self.text = whole;
            }
            self.take(closer.len(), Quoting::Delimiter);
            self.take(1, Quoting::Bare);
            let is_top_level = self.depth == 0;
            self.heredocs.push(Heredoc { opener, body, closer, quoted, is_top_level });
        }
    }
}

fn is_break(byte: u8) -> bool {
    b" \t\n;&|()<>`".contains(&byte)
}
