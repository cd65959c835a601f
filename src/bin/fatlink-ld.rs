fn main() -> std::process::ExitCode {
    fatlink::Program::Link.main()
}
