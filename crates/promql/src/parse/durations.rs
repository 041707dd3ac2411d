//! Numbers, durations, and arithmetic on them, as in `[5m * 2]` or `offset step()`.

use finelog_model::error::{Error, Result};
use finelog_model::time::MAX_TIME_MS;

use super::tokens::{Kind, Token};
use crate::eval::Arithmetic;
use crate::steps::Steps;

/// From the largest to the smallest, which is the order that a duration must have.
const UNITS: [(&str, i64); 7] = [
    ("y", 365 * 86_400_000),
    ("w", 7 * 86_400_000),
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

/// A length of time, which may depend on the query's steps.
#[derive(Debug, Clone)]
pub enum Duration {
    Seconds(f64),
    Step,
    Range,
    Negated(Box<Duration>),
    Binary(Arithmetic, Box<Duration>, Box<Duration>),
    Least(Box<Duration>, Box<Duration>),
    Greatest(Box<Duration>, Box<Duration>),
}

/// Reads a duration such as `5m` or `1h30m`, in milliseconds.
pub fn parse_duration(text: &str) -> Result<i64> {
    let read = || {
        let (mut rest, mut units, mut total) = (text, UNITS.iter(), 0_i64);
        while !rest.is_empty() {
            let (digits, after) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
            let (unit, after) =
                after.split_at(after.find(|letter: char| letter.is_ascii_digit()).unwrap_or(after.len()));
            let (_, ms) = units.find(|(name, _)| *name == unit)?;
            (rest, total) = (after, total.checked_add(digits.parse::<i64>().ok()?.checked_mul(*ms)?)?);
        }
        Some(total).filter(|total| *total <= MAX_TIME_MS && !text.is_empty())
    };
    read().ok_or_else(|| Error::invalid(format!("`{text}` is not a duration: write it like 15s, 5m or 1h30m")))
}

/// The value of a number, or the seconds of a duration.
pub fn number(token: &Token) -> Result<f64> {
    let text = token.text.replace('_', "");
    let whole = |digits: &str, radix| u64::from_str_radix(digits, radix).ok().map(|number| number as f64);
    let hexadecimal = || whole(text.strip_prefix("0x").or(text.strip_prefix("0X"))?, 16);
    let octal = || whole(text.strip_prefix('0')?, 8);
    let duration = || Some(parse_duration(token.text).ok()? as f64 / 1000.0);
    let value = hexadecimal().or_else(octal).or_else(|| text.parse().ok()).or_else(duration);
    value.filter(|value| value.is_finite()).ok_or_else(|| token.unexpected("a number, or a duration such as 1h30m"))
}

impl Duration {
    /// Reads all of `tokens`, which follow `opening`.
    pub(super) fn read(opening: &Token, tokens: &[Token]) -> Result<Self> {
        let mut reader = Reader { last: *opening, rest: tokens };
        let duration = reader.expression(0)?;
        reader.rest.first().map_or(Ok(duration), |extra| Err(extra.unexpected("the end of the duration")))
    }

    /// Reads what follows `offset`, which is one operand: `offset 1m * 2` doubles the values. Returns the other tokens.
    pub(super) fn read_offset<'a, 'b>(keyword: &Token<'a>, tokens: &'b [Token<'a>]) -> Result<(Self, &'b [Token<'a>])> {
        let mut reader = Reader { last: *keyword, rest: tokens };
        Ok((reader.signed(Reader::operand)?, reader.rest))
    }

    pub(super) fn is_constant(&self) -> bool {
        match self {
            Self::Seconds(_) => true,
            Self::Step | Self::Range => false,
            Self::Negated(inner) => inner.is_constant(),
            Self::Binary(_, a, b) | Self::Least(a, b) | Self::Greatest(a, b) => a.is_constant() && b.is_constant(),
        }
    }

    /// In a query with these steps.
    pub fn ms(&self, query: Steps) -> Result<i64> {
        // Rounding to nanoseconds first keeps 4.35 s from becoming 4,349 ms.
        let ms = ((self.seconds(query) * 1e9).round() / 1e6).trunc();
        match ms.abs() <= MAX_TIME_MS as f64 {
            true => Ok(ms as i64),
            false => Err(Error::invalid("a duration is out of range, or is divided by zero")),
        }
    }

    /// The same, for the width of a window or of a step.
    pub fn positive_ms(&self, query: Steps) -> Result<i64> {
        Some(self.ms(query)?).filter(|ms| *ms > 0).ok_or_else(|| Error::invalid("duration must be greater than 0"))
    }

    fn seconds(&self, query: Steps) -> f64 {
        match self {
            Self::Seconds(seconds) => *seconds,
            Self::Step => query.width() as f64 / 1000.0,
            Self::Range => (query.end() - query.start()) as f64 / 1000.0,
            Self::Negated(inner) => -inner.seconds(query),
            Self::Binary(operator, a, b) => operator.apply(a.seconds(query), b.seconds(query)),
            Self::Least(a, b) => a.seconds(query).min(b.seconds(query)),
            Self::Greatest(a, b) => a.seconds(query).max(b.seconds(query)),
        }
    }
}

struct Reader<'a, 'b> {
    last: Token<'a>,
    rest: &'b [Token<'a>],
}

impl<'a> Reader<'a, '_> {
    fn next(&mut self) -> Result<Token<'a>> {
        let missing = || self.last.position.error(format_args!("a duration must follow `{}`", self.last.text));
        let (first, rest) = self.rest.split_first().ok_or_else(missing)?;
        (self.last, self.rest) = (*first, rest);
        Ok(*first)
    }

    fn expect(&mut self, sign: &str) -> Result<()> {
        let token = self.next()?;
        if token.is(sign) { Ok(()) } else { Err(token.unexpected(&format!("`{sign}`"))) }
    }

    /// Reads operands for as long as the operators between them bind at least as tightly as `least`.
    fn expression(&mut self, least: u8) -> Result<Duration> {
        const POWER: u8 = 3;
        let mut left = match self.rest.first() {
            Some(sign) if sign.is_any(&["+", "-"]) => self.signed(|reader| reader.expression(POWER))?,
            _ => self.operand()?,
        };
        loop {
            let (operator, binding) = match self.rest.first().map(|token| token.text) {
                Some("+") => (Arithmetic::Add, 1),
                Some("-") => (Arithmetic::Subtract, 1),
                Some("*") => (Arithmetic::Multiply, 2),
                Some("/") => (Arithmetic::Divide, 2),
                Some("%") => (Arithmetic::Remainder, 2),
                Some("^") => (Arithmetic::Power, POWER),
                _ => return Ok(left),
            };
            if binding < least {
                return Ok(left);
            }
            self.next()?;
            left = Duration::Binary(operator, left.into(), self.expression((binding + 1).min(POWER))?.into());
        }
    }

    fn signed(&mut self, read: impl FnOnce(&mut Self) -> Result<Duration>) -> Result<Duration> {
        let mut is_negative = false;
        while self.rest.first().is_some_and(|sign| sign.is_any(&["+", "-"])) {
            is_negative ^= self.next()?.is("-");
        }
        read(self).map(|duration| if is_negative { Duration::Negated(duration.into()) } else { duration })
    }

    fn operand(&mut self) -> Result<Duration> {
        let token = self.next()?;
        let duration = if token.kind == Kind::Number {
            return number(&token).map(Duration::Seconds);
        } else if token.is("(") {
            self.expression(0)?
        } else if token.is_any(&["step", "range"]) {
            self.expect("(")?;
            if token.is("step") { Duration::Step } else { Duration::Range }
        } else if token.is_any(&["min_of", "max_of"]) {
            self.expect("(")?;
            let first = self.expression(0)?.into();
            self.expect(",")?;
            (if token.is("min_of") { Duration::Least } else { Duration::Greatest })(first, self.expression(0)?.into())
        } else {
            return Err(token.unexpected("a duration such as 5m"));
        };
        self.expect(")").map(|()| duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_come_once_and_from_the_largest() {
        assert_eq!(parse_duration("1h30m").unwrap(), 5_400_000);
        assert_eq!(parse_duration("1m1ms").unwrap(), 60_001);
        assert_eq!(parse_duration("5000000000ms").unwrap(), 5_000_000_000);
        for wrong in ["", "5", "m", "30m1h", "1s1s", "1.5h", "5M", "99999999999999999y", "1é"] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }
}
