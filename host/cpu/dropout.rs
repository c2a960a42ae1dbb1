//! Inverted dropout.

use crate::Real;
use crate::operands::Mask;

/// Number `index` of the SplitMix64 sequence that starts from `seed`.
fn split_mix(seed: u64, index: u64) -> u64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

pub fn dropout<T: Real>(mask: Mask, step: u32, values: &mut [T]) {
    let stream = split_mix(mask.seed, u64::from(mask.layer) << 32 | u64::from(step));
    let (threshold, scale) = (mask.threshold(), mask.scale());
    for (index, value) in (mask.first..).zip(values) {
        let is_kept = (split_mix(stream, index) >> 32) as u32 >= threshold;
        *value *= if is_kept { scale } else { T::zero() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ones_after(seed: u64, layer: u32, step: u32) -> Vec<f64> {
        let mut values = vec![1.0; 40_000];
        dropout(Mask { probability: 0.2, seed, layer, first: 0 }, step, &mut values);
        values
    }

    #[test]
    fn the_right_share_is_dropped_and_the_rest_is_scaled() {
        let values = ones_after(1, 1, 0);
        assert!(values.iter().all(|&value| value == 0.0 || value == 1.25));
        let dropped = values.iter().filter(|&&value| value == 0.0).count();
        assert!(dropped.abs_diff(8000) < 320, "{dropped}");
    }

    #[test]
    fn seeds_layers_and_steps_give_independent_masks() {
        for other in [ones_after(2, 1, 0), ones_after(1, 2, 0), ones_after(1, 1, 1)] {
            let both = ones_after(1, 1, 0).iter().zip(other).filter(|(a, b)| *a + b == 0.0).count();
            assert!(both.abs_diff(1600) < 160, "{both}");
        }
    }
}
