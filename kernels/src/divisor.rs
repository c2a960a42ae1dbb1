//! Division by a number that the host knows. A GPU has no integer divider: `/` costs about twenty
//! instructions, and this costs two.

/// Divides numbers below 2³¹ (Granlund and Montgomery's method).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// `value` is from 1 to 2³¹.
    pub const fn new(value: usize) -> Self {
        assert!(1 <= value && value <= 1 << 31);
        let shift = value.next_power_of_two().trailing_zeros();
        let multiplier = (((1 << shift) - value as u64) << 32) / value as u64 + 1;
        Self { value: value as u32, multiplier: multiplier as u32, shift }
    }

    #[inline(always)]
    pub fn get(self) -> u32 {
        self.value
    }

    /// The quotient and the remainder.
    #[inline(always)]
    pub fn div_rem(self, n: u32) -> (u32, u32) {
        let scaled = warpsmith_device::mul_hi(n, self.multiplier).wrapping_add(n);
        // SAFETY: `new` makes no shift past 31. `>>` would spend an instruction on masking it.
        let quotient = unsafe { scaled.unchecked_shr(self.shift) };
        (quotient, n.wrapping_sub(quotient.wrapping_mul(self.value)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_division_around_every_kind_of_boundary() {
        let largest = i32::MAX as u32;
        for value in (1..300).chain([65_535, 65_536, 65_537, 1_999_999_999, largest, 1 << 31]) {
            let divisor = super::Divisor::new(value as usize);
            let last_multiple = largest / value * value;
            for n in
                [0, 1, value - 1, value, last_multiple.saturating_sub(1), last_multiple, largest]
            {
                let n = n.min(largest);
                assert_eq!(divisor.div_rem(n), (n / value, n % value), "{n} / {value}");
            }
        }
    }
}
