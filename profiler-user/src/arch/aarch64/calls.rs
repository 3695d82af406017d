//! The names of system calls.

/// `is_compat` is for a call through the 32-bit ABI.
pub fn name(number: u32, is_compat: bool) -> Option<&'static str> {
    match is_compat {
        true => syscalls::arm::Sysno::new(number as usize).map(|call| call.name()),
        // The table has this one under the name of its number's macro, and neither the kernel nor strace does.
        false if number == 79 => Some("newfstatat"),
        false => syscalls::aarch64::Sysno::new(number as usize).map(|call| call.name()),
    }
}

/// The call that the C library makes in the place of one that only 32-bit programs have.
pub fn successor(name: &str) -> Option<&'static str> {
    Some(match name {
        "open" | "creat" => "openat",
        "poll" | "pause" => "ppoll",
        "select" => "pselect6",
        "epoll_wait" => "epoll_pwait",
        "epoll_create" => "epoll_create1",
        "fork" | "vfork" => "clone",
        "stat" | "lstat" => "newfstatat",
        "access" => "faccessat",
        "mkdir" => "mkdirat",
        "unlink" | "rmdir" => "unlinkat",
        "rename" => "renameat",
        "link" => "linkat",
        "symlink" => "symlinkat",
        "readlink" => "readlinkat",
        "chmod" => "fchmodat",
        "chown" | "lchown" => "fchownat",
        "getdents" => "getdents64",
        "pipe" => "pipe2",
        "dup2" => "dup3",
        _ => return None,
    })
}
