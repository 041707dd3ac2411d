//! The numbers in an event's body.

/// The plain decimal that `text` begins with, and its length. Up to 15 digits are exact, so one division rounds rightly.
#[inline]
pub fn decimal(text: &[u8], may_have_point: bool) -> Option<(f64, usize)> {
    let (mut digits, mut length, mut point) = (0_u64, 0, None);
    while let Some(&byte) = text.get(length).filter(|_| length < 15) {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
            b'.' if may_have_point && point.is_none() => point = Some(length),
            _ => break,
        }
        length += 1;
    }
    let whole = point.unwrap_or(length);
    let is_json = whole > 0 && whole + 1 != length && (whole == 1 || text[0] != b'0');
    is_json.then(|| (digits as f64 / point.map_or(1, |point| 10_u64.pow((length - point - 1) as u32)) as f64, length))
}

/// As SQL casts it to a BIGINT. `None` beyond one.
#[inline]
pub fn whole(number: f64) -> Option<f64> {
    (i64::MIN as f64..i64::MAX as f64).contains(&number).then_some(number as i64 as f64)
}
