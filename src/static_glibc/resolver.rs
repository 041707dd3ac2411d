//! Makes host names resolve in a statically linked binary.

/// Uses only the two resolvers that glibc has built in: the hosts file and DNS.
///
/// Any other in `/etc/nsswitch.conf` would be loaded from the machine, and can crash a binary that
/// holds another version of glibc. Call this before starting a thread.
#[expect(unsafe_code, reason = "glibc offers this only as a C function")]
pub fn use_built_in() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both arguments are static C strings, and no other thread is looking a name up.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
