//! What the compiler says about each mistake. After a change, `TRYBUILD=overwrite` rewrites the
//! expected messages.

#[test]
fn each_mistake_is_reported_at_its_token() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
