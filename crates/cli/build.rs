fn main() {
    const SOURCE: &str = "src/launch/mpir.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).debug(true).opt_level(0).compile("mpir");
}
