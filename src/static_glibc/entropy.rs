//! Lets the statically linked binary get random bytes where there is no `/dev`.
//!
//! The `getrandom` crate finds the system call's wrapper with `dlsym`, which in a static glibc program
//! finds nothing, and then falls back on `/dev/urandom`. This `dlsym` takes the place of glibc's.

#![expect(unsafe_code, reason = "it defines a C function")]

use std::ffi::{CStr, c_char, c_void};

/// # Safety
///
/// `name` must be a C string, as for glibc's `dlsym`.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(_library: *mut c_void, name: *const c_char) -> *const c_void {
    // SAFETY: the caller's promise above.
    let name = unsafe { CStr::from_ptr(name) };
    if name == c"getrandom" { libc::getrandom as *const c_void } else { std::ptr::null() }
}
