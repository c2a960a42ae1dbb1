//! The rules by which a convolution or a dense layer passes relevance back.

use std::fmt;

use crate::epilogue::STABILISER;
use crate::error::require;
use crate::{Error, Result};

pub(super) const RULE_NAMES: &str =
    "lrp0, epsilon, gamma, zplus, alpha-beta, box, flat, wsquare, spread";

/// How a layer shares each output's relevance among its inputs:
/// `R_i = Σ_j c_ij · R_j / (β_j + Σ_k c_kj)`, where the rule chooses `c` and `β`.
///
/// Below, `x` is an input, `w` its weight and `b` the bias. The share of `β` is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Rule {
    /// `c = xw` and `β = b`, with the denominator moved away from zero by this ε. With ε = 0 it is
    /// LRP-0, in which a sum of zero passes nothing.
    Epsilon(f64),
    /// As `Epsilon`, but what has the sign of the output counts 1 + γ times.
    Gamma(f64),
    /// Only positive contributions count: `c = (xw)⁺` and `β = b⁺`.
    ZPlus,
    /// Positive contributions share this α times the relevance, negative ones 1 − α times.
    AlphaBeta(f64),
    /// `c = xw − low·w⁺ − high·w⁻`, for a first layer whose inputs lie between two bounds.
    Box,
    /// `c = 1`: every input under the filter gets the same.
    Flat,
    /// `c = w²` and `β = b²`.
    WSquare,
    /// As `ZPlus`, except that a 1×1 filter with a stride also shares with the pixels that it
    /// skips, by their nearness. It keeps a ResNet's shortcuts from printing a grid of dots.
    Spread,
}

/// The numbers that rules take where their text gives none.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub epsilon: f64,
    pub gamma: f64,
    pub alpha: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { epsilon: STABILISER, gamma: 0.25, alpha: 2.0 }
    }
}

impl Rule {
    /// Reads a name such as `zplus`, or one with its number, such as `gamma:0.5`.
    pub(super) fn parse(text: &str, settings: Settings) -> Result<Option<Self>> {
        let (name, number) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let not_a_number = |_| Error::Invalid(format!("`{text}` needs a number after its colon"));
        let number =
            number.map(|number| number.trim().parse()).transpose().map_err(not_a_number)?;
        Ok(Some(match (plain(name).as_str(), number) {
            ("lrp0", None) => Self::Epsilon(0.0),
            ("epsilon", _) => Self::Epsilon(number.unwrap_or(settings.epsilon)),
            ("gamma", _) => Self::Gamma(number.unwrap_or(settings.gamma)),
            ("zplus" | "z+", None) => Self::ZPlus,
            ("alphabeta", _) => Self::AlphaBeta(number.unwrap_or(settings.alpha)),
            ("alpha2beta1", None) => Self::AlphaBeta(2.0),
            ("box" | "zbox", None) => Self::Box,
            ("flat", None) => Self::Flat,
            ("wsquare" | "w2", None) => Self::WSquare,
            ("spread", None) => Self::Spread,
            _ => return Ok(None),
        }))
    }

    pub(crate) fn check(self) -> Result<()> {
        const MOST: f64 = 1e6;
        let (name, value, least) = match self {
            Self::Epsilon(epsilon) => ("epsilon", epsilon, 0.0),
            Self::Gamma(gamma) => ("gamma", gamma, 0.0),
            Self::AlphaBeta(alpha) => ("alpha", alpha, 1.0),
            _ => return Ok(()),
        };
        require!(
            (least..=MOST).contains(&value),
            "{name} must be from {least} to {MOST}, not {value}"
        );
        Ok(())
    }

    /// Whether an input of zero gets no relevance.
    pub(super) fn is_proportional(self) -> bool {
        !matches!(self, Self::Box | Self::Flat | Self::WSquare)
    }
}

/// A name without what people spell in different ways.
pub(super) fn plain(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', ' '], "")
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Epsilon(0.0) => f.write_str("lrp0"),
            Self::Epsilon(STABILISER) => f.write_str("epsilon"),
            Self::Epsilon(epsilon) => write!(f, "epsilon:{epsilon}"),
            Self::Gamma(gamma) => write!(f, "gamma:{gamma}"),
            Self::ZPlus => f.write_str("zplus"),
            Self::AlphaBeta(alpha) => write!(f, "alpha-beta:{alpha}"),
            Self::Box => f.write_str("box"),
            Self::Flat => f.write_str("flat"),
            Self::WSquare => f.write_str("wsquare"),
            Self::Spread => f.write_str("spread"),
        }
    }
}
