fn main() {
    // An auditor is loaded into a name space of its own, where a second libc would slow every process's start.
    println!("cargo::rustc-link-arg-cdylib=-nostdlib");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs");
}
