//! libFuzzer's way into `src/fuzz.rs`.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|text: &str| taintkeeper::fuzz::check(text));

#[cfg(not(fuzzing))]
fn main() -> Result<(), &'static str> {
    Err("this build has no fuzzer; run scripts/fuzz")
}
