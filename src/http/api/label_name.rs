//! Label names in a path. Prometheus escapes one such as `http.status` as `U__http_2e_status`.

/// A name that is not escaped in the right way stands for itself, as it does in Prometheus.
pub fn unescape(name: &str) -> String {
    name.strip_prefix("U__").and_then(decode).unwrap_or_else(|| name.to_owned())
}

/// Between two underscores is a code point in hexadecimal, or nothing for an underscore.
fn decode(mut escaped: &str) -> Option<String> {
    let mut name = String::new();
    while let Some((plain, rest)) = escaped.split_once('_') {
        let (code, rest) = rest.split_once('_')?;
        name.push_str(plain);
        name.push(if code.is_empty() { '_' } else { char::from_u32(u32::from_str_radix(code, 16).ok()?)? });
        escaped = rest;
    }
    Some(name + escaped)
}
