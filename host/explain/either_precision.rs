//! Hides an explainer's number type behind `f64`.

use super::{Account, Composite, Explainer, Explanation};
use crate::real::{narrowed, widened};
use crate::{Real, Result};

/// An [`Explainer`] of either precision, so that what is built on it is compiled once.
pub trait Explain {
    fn set_composite(&mut self, composite: &Composite) -> Result<()>;
    fn explain(&mut self, x: &[f64], targets: Option<&[usize]>) -> Result<Explanation<f64>>;
    fn accounts(&mut self, x: &[f64], target: usize) -> Result<Vec<Account>>;
    fn logits(&mut self, x: &[f64]) -> Result<Vec<f64>>;
}

impl<T: Real> Explain for Explainer<T> {
    fn set_composite(&mut self, composite: &Composite) -> Result<()> {
        Self::set_composite(self, composite)
    }

    fn explain(&mut self, x: &[f64], targets: Option<&[usize]>) -> Result<Explanation<f64>> {
        let Explanation { logits, targets, relevance } =
            Self::explain(self, &narrowed(x), targets)?;
        Ok(Explanation { logits: widened(&logits), targets, relevance: widened(&relevance) })
    }

    fn accounts(&mut self, x: &[f64], target: usize) -> Result<Vec<Account>> {
        Self::accounts(self, &narrowed(x), target)
    }

    fn logits(&mut self, x: &[f64]) -> Result<Vec<f64>> {
        Ok(widened(&self.network.logits(&narrowed(x))?))
    }
}
