fn main() -> std::process::ExitCode {
    fatlink::Program::Pack.main()
}
