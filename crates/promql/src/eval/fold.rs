//! Statistics of many numbers, be they a window's samples or a group's series.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Sum,
    Avg,
    Min,
    Max,
    Count,
    Present,
    Deviation,
    Variance,
}

/// A sum that keeps what rounding takes from each addition, by Neumaier's method.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    rounded: f64,
    lost: f64,
}

/// What a [`Fold`] knows of the numbers so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct Accumulator {
    count: u32,
    /// Whether a mean's sum holds the numbers times [`SHRINK`], because it would have overflowed.
    is_shrunk: bool,
    /// For a variance, it is that of the squared distances from the mean.
    sum: Sum,
    /// The least, the greatest or the mean.
    level: f64,
}

/// A power of two, so that multiplying by it rounds nothing.
const SHRINK: f64 = 1.0 / (1_u64 << 40) as f64;

impl Sum {
    #[inline]
    pub fn add(&mut self, value: f64) {
        let sum = self.rounded + value;
        let (larger, smaller) =
            if self.rounded.abs() >= value.abs() { (self.rounded, value) } else { (value, self.rounded) };
        self.lost = if sum.is_infinite() { 0.0 } else { self.lost + ((larger - sum) + smaller) };
        self.rounded = sum;
    }

    #[inline]
    pub fn total(self) -> f64 {
        self.rounded + self.lost
    }
}

impl Fold {
    /// There is at least one value.
    #[inline]
    pub fn of(self, values: &[f64]) -> f64 {
        match self {
            Self::Count => values.len() as f64,
            Self::Present => 1.0,
            _ => {
                let mut so_far = Accumulator::default();
                // A variance is the same around any origin, and a near one loses fewer digits.
                let origin = if matches!(self, Self::Deviation | Self::Variance) { values[0] } else { 0.0 };
                values.iter().for_each(|value| self.add(&mut so_far, *value - origin));
                self.result(&so_far).unwrap_or(f64::NAN)
            }
        }
    }

    #[inline(always)]
    pub fn add(self, so_far: &mut Accumulator, value: f64) {
        so_far.count += 1;
        let is_unset = so_far.count == 1 || so_far.level.is_nan();
        match self {
            Self::Count | Self::Present => {}
            Self::Sum => so_far.sum.add(value),
            Self::Avg => {
                if !so_far.is_shrunk && (so_far.sum.rounded + value).is_infinite() {
                    so_far.is_shrunk = true;
                    so_far.sum = Sum { rounded: so_far.sum.rounded * SHRINK, lost: so_far.sum.lost * SHRINK };
                }
                so_far.sum.add(if so_far.is_shrunk { value * SHRINK } else { value });
            }
            Self::Min if is_unset || value < so_far.level => so_far.level = value,
            Self::Max if is_unset || value > so_far.level => so_far.level = value,
            Self::Min | Self::Max => {}
            // Welford's method, which never takes one large square from another.
            Self::Deviation | Self::Variance => {
                let distance = value - so_far.level;
                so_far.level += distance / f64::from(so_far.count);
                so_far.sum.add(distance * (value - so_far.level));
            }
        }
    }

    /// `None` without any numbers.
    #[inline]
    pub fn result(self, so_far: &Accumulator) -> Option<f64> {
        let (count, Sum { rounded, lost }) = (f64::from(so_far.count), so_far.sum);
        (so_far.count > 0).then(|| match self {
            Self::Count => count,
            Self::Present => 1.0,
            Self::Sum => so_far.sum.total(),
            Self::Avg => (rounded / count + lost / count) / if so_far.is_shrunk { SHRINK } else { 1.0 },
            Self::Min | Self::Max => so_far.level,
            Self::Deviation => (so_far.sum.total() / count).sqrt(),
            Self::Variance => so_far.sum.total() / count,
        })
    }
}

/// The value that a quantile outside 0 to 1 gives, whatever the numbers are.
pub fn beyond_quantiles(quantile: f64) -> Option<f64> {
    match quantile {
        0.0..=1.0 => None,
        _ if quantile.is_nan() => Some(f64::NAN),
        _ => Some(f64::INFINITY.copysign(quantile)),
    }
}

/// Interpolates between the two nearest of `values`, of which there is at least one. NaN counts as the least.
pub fn quantile(quantile: f64, values: &mut [f64]) -> f64 {
    if let Some(value) = beyond_quantiles(quantile) {
        return value;
    }
    let order = |a: &f64, b: &f64| a.partial_cmp(b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()));
    let rank = quantile * (values.len() - 1) as f64;
    let (_, &mut lower, above) = values.select_nth_unstable_by(rank as usize, order);
    // Zero times an infinite neighbour would be NaN.
    if rank.fract() == 0.0 {
        return lower;
    }
    let upper = above.iter().copied().min_by(order).unwrap_or(lower);
    lower * (1.0 - rank.fract()) + upper * rank.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_terms_survive_large_ones() {
        assert_eq!(Fold::Sum.of(&[1.0, 1e100, 1.0, -1e100]), 2.0);
        assert_eq!(Fold::Avg.of(&[f64::MAX, f64::MAX]), f64::MAX);
        assert_eq!(Fold::Variance.of(&[1e9 + 1.0, 1e9 + 3.0]), 1.0);
    }

    #[test]
    fn an_extreme_is_nan_only_if_all_are() {
        assert_eq!(Fold::Min.of(&[f64::NAN, 3.0, f64::NAN, 5.0]), 3.0);
        assert!(Fold::Max.of(&[f64::NAN]).is_nan());
    }

    #[test]
    fn a_quantile_lies_between_its_neighbours() {
        assert_eq!(quantile(0.25, &mut [30.0, 10.0, 20.0]), 15.0);
        assert_eq!(quantile(1.0, &mut [30.0, f64::NAN, 20.0]), 30.0);
        assert_eq!(quantile(0.5, &mut [1.0, f64::INFINITY, f64::INFINITY]), f64::INFINITY);
        assert_eq!(quantile(-1.0, &mut [1.0]), f64::NEG_INFINITY);
    }
}
