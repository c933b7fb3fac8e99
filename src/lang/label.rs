//! Compares edge labels with the label that a step prefers.

/// Lowercases the label, and removes outer spaces and an accelerator (`[K] `, `K) `, `K - `).
pub(crate) fn normalize(label: &str) -> String {
    without_accelerator(label).to_lowercase()
}

pub(crate) fn same(a: &str, b: &str) -> bool {
    normalize(a) == normalize(b)
}

pub(crate) fn without_accelerator(label: &str) -> &str {
    let label = label.trim();
    let rest = [("[", "] "), ("", ") "), ("", " - ")].iter().find_map(|(before, after)| {
        label.strip_prefix(before)?.strip_prefix(char::is_alphanumeric)?.strip_prefix(after)
    });
    rest.map_or(label, str::trim)
}

#[cfg(test)]
mod tests {
    #[test]
    fn accelerators_and_case_do_not_count() {
        for label in ["[G] Go on", "g) GO ON ", " G - go on"] {
            assert_eq!(super::normalize(label), "go on");
        }
        assert_eq!(super::normalize("Go - on"), "go - on");
    }
}
