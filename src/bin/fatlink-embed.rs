fn main() -> std::process::ExitCode {
    fatlink::Program::Embed.main()
}
