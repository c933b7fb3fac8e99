fn main() -> std::process::ExitCode {
    orchestra::main()
}
