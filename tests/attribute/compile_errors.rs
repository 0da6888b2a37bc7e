//! Each misuse gives one error, at the offending text, with the fix. After a change to a message,
//! run with `TRYBUILD=overwrite` and read the difference.

#[test]
fn each_misuse_gives_one_error_that_names_the_fix() {
    let cases = trybuild::TestCases::new();
    cases.pass("tests/attribute/ui/pass/*.rs");
    cases.compile_fail("tests/attribute/ui/options/*.rs");
    cases.compile_fail("tests/attribute/ui/signature/*.rs");
    cases.compile_fail("tests/attribute/ui/traits/*.rs");
    if cfg!(not(feature = "redis-tests")) {
        cases.compile_fail("tests/attribute/ui/without_bincode/*.rs");
    }
}
