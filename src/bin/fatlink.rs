fn main() -> std::process::ExitCode {
    fatlink::Program::Fatlink.main()
}
