fn main() -> std::process::ExitCode {
    taintkeeper::main()
}
