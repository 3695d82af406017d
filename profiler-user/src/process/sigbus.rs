//! A target can truncate a file while bprof, or a library of its, reads it through a mapping. That raises SIGBUS,
//! and would cost the whole recording. With this handler the missing pages read as zeros instead.

use std::sync::Once;

pub(super) fn survive() {
    static INSTALL: Once = Once::new();
    // SAFETY: a zeroed `sigaction` is valid, and the handler makes only async-signal-safe calls.
    INSTALL.call_once(|| unsafe {
        // The first call may read a file, which a handler must not.
        rustix::param::page_size();
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = fill_with_zeros as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    });
}

extern "C" fn fill_with_zeros(signal: libc::c_int, info: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    let page_bytes = rustix::param::page_size();
    // SAFETY: the kernel passes a valid `info`, and the page that is replaced has no contents any more.
    unsafe {
        let page = ((*info).si_addr() as usize & !(page_bytes - 1)) as *mut libc::c_void;
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        if (*info).si_code != libc::BUS_ADRERR || libc::mmap(page, page_bytes, libc::PROT_READ, flags, -1, 0) != page {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
