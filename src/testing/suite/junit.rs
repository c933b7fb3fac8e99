//! Writes the results of test cases as JUnit XML, which CI systems read.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::Verdict;

/// One `testsuite` element for each test file. `describe` explains why a case failed.
pub(crate) fn junit(verdicts: &[Verdict], describe: impl Fn(&Verdict) -> String) -> String {
    let mut report = Report::unnamed();
    report.set_time(verdicts.iter().map(|case| case.elapsed).sum());
    for cases in verdicts.chunk_by(|a, b| a.file == b.file) {
        let mut suite = TestSuite::new(xml_text(&cases[0].file));
        suite.set_time(cases.iter().map(|case| case.elapsed).sum());
        suite.add_test_cases(cases.iter().map(|case| test_case(case, &describe)));
        report.add_test_suite(suite);
    }
    // Serializing can fail only on I/O, and this writes to memory.
    report.to_string().unwrap_or_default()
}

fn test_case(case: &Verdict, describe: impl Fn(&Verdict) -> String) -> TestCase {
    let mut status = TestCaseStatus::success();
    if !case.passed {
        let first_mismatch = case.mismatches.first().map(|mismatch| &mismatch.what);
        let message = case.error.as_ref().or(first_mismatch).map_or("", String::as_str);
        status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_message(xml_text(message)).set_description(xml_text(&describe(case)));
    }
    let mut element = TestCase::new(xml_text(&case.name), status);
    element.set_classname(xml_text(&case.file)).set_time(case.elapsed);
    element
}

/// `quick-junit` removes the control characters that XML forbids, but not these two code points.
fn xml_text(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
