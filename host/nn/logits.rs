//! Reading one sample's logits on the host.

use std::cmp::Ordering;

/// The classes with the `count` highest logits, best first. Among equal logits the first wins.
pub fn ranking(logits: &[f64], count: usize) -> Vec<usize> {
    // Adding zero turns −0 into 0, which `total_cmp` would tell apart.
    let better = |a: &usize, b: &usize| -> Ordering {
        (logits[*b] + 0.0).total_cmp(&(logits[*a] + 0.0)).then(a.cmp(b))
    };
    let mut classes: Vec<usize> = (0..logits.len()).collect();
    if count < classes.len() {
        classes.select_nth_unstable_by(count, better);
        classes.truncate(count);
    }
    classes.sort_unstable_by(better);
    classes
}

/// The softmax.
pub fn probabilities(logits: &[f64]) -> Vec<f64> {
    let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let powers: Vec<f64> = logits.iter().map(|logit| (logit - largest).exp()).collect();
    let sum: f64 = powers.iter().sum();
    powers.into_iter().map(|power| power / sum).collect()
}

/// The softmax as users are shown it: `None` for a lone output, whose softmax is always 1.
pub fn class_probabilities(logits: &[f64]) -> Option<Vec<f64>> {
    (logits.len() > 1).then(|| probabilities(logits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_equal_logits_wins() {
        assert_eq!(ranking(&[-1.0, -0.0, 2.0, 0.0, 2.0], 3), [2, 4, 1]);
        assert_eq!(ranking(&[1.0, 3.0], 5), [1, 0]);
    }

    #[test]
    fn large_logits_do_not_overflow() {
        assert_eq!(probabilities(&[1e4, 1e4, -1e4]), [0.5, 0.5, 0.0]);
    }
}
