//! How files become a model's samples. A model records it, so that later data is read alike.

use crate::{Error, Result};

/// Declares a choice whose values have the same words in flags and in metadata.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident: $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$about])* $variant),+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }

            fn parse(text: &str) -> Result<Self, String> {
                let found = [$(Self::$variant),+].into_iter().find(|one| one.word() == text);
                found.ok_or_else(|| format!("one of {}", Self::WORDS.join(", ")))
            }
        }
    };
}

choice!(
    /// Pillow's resampling filters.
    Interpolation { Bicubic: "bicubic", Bilinear: "bilinear", Lanczos: "lanczos", Nearest: "nearest" }
);
choice!(CropMode {
    /// Keeps the proportions. An odd margin is split as torchvision does.
    Center: "center",
    /// As transformers does: the odd pixel is always cut from the bottom or the right.
    CenterFloor: "center-floor",
    /// Stretches the whole picture to the model's proportions.
    Squash: "squash"
});
choice!(
    /// The order of a colour picture's values in a table's row.
    PixelOrder { Planar: "planar", Interleaved: "interleaved" }
);
choice!(
    /// EMNIST's files hold their pictures transposed.
    Emnist { Upright: "upright", Stored: "stored" }
);

/// How a picture is brought to a model's size: resized to that size over `crop`, and then cropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    pub crop: f64,
    pub mode: CropMode,
    pub interpolation: Interpolation,
}

impl Fit {
    const WHOLE: Self =
        Self { crop: 1.0, mode: CropMode::Center, interpolation: Interpolation::Bicubic };
}

/// A field is `None` if nothing states it.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// Whether warpsmith stored the model before it kept this record. Data that such a model may
    /// have learned from is still read as it was then.
    pub predates_record: bool,
    /// Without one, a picture is cropped first and then resized.
    pub fit: Option<Fit>,
    pub emnist: Option<Emnist>,
    pub pixel_order: Option<PixelOrder>,
    pub label_column: Option<String>,
    /// Whether the model's `mean` and `std` apply to tensors too.
    pub normalize: Option<bool>,
    /// The keys that flags gave. Only those outrank what a file itself shows.
    pub flagged: Vec<String>,
}

impl Reading {
    pub const KEYS: [&str; 7] = [
        "crop",
        "crop_mode",
        "interpolation",
        "emnist",
        "pixel_order",
        "label_column",
        "normalize",
    ];

    /// That of a new model.
    pub const fn new() -> Self {
        let mut reading = Self::unstated(false);
        reading.fit = Some(Fit::WHOLE);
        reading.emnist = Some(Emnist::Upright);
        reading
    }

    pub const fn unstated(predates_record: bool) -> Self {
        Self {
            predates_record,
            fit: None,
            emnist: None,
            pixel_order: None,
            label_column: None,
            normalize: None,
            flagged: vec![],
        }
    }

    /// Sets one of [`Reading::KEYS`].
    pub fn set(&mut self, key: &str, text: &str) -> Result<()> {
        let word = text.trim().to_lowercase();
        let mut set = || -> Result<(), String> {
            let fit = self.fit.unwrap_or(Fit::WHOLE);
            match key {
                "crop" => {
                    let share = word.parse().ok().filter(|share| (0.01..=1.0).contains(share));
                    let crop = share.ok_or("a share from 0.01 to 1, such as 0.875")?;
                    self.fit = Some(Fit { crop, ..fit });
                }
                "crop_mode" => self.fit = Some(Fit { mode: CropMode::parse(&word)?, ..fit }),
                "interpolation" => {
                    self.fit = Some(Fit { interpolation: Interpolation::parse(&word)?, ..fit });
                }
                "emnist" => self.emnist = Some(Emnist::parse(&word)?),
                "pixel_order" => self.pixel_order = Some(PixelOrder::parse(&word)?),
                "label_column" => self.label_column = Some(word.clone()),
                "normalize" => self.normalize = Some(word.parse().map_err(|_| "true or false")?),
                _ => unreachable!("`{key}` is not among the keys"),
            }
            Ok(())
        };
        set().map_err(|wanted| {
            Error::Invalid(format!("{key} is `{text:.40}`, but must be {wanted}"))
        })
    }

    pub fn set_flags(&mut self, flags: &[(&str, String)]) -> Result<()> {
        self.flagged.extend(flags.iter().map(|&(key, _)| key.to_owned()));
        flags.iter().try_for_each(|(key, text)| self.set(key, text))
    }

    pub fn is_flagged(&self, key: &str) -> bool {
        self.flagged.iter().any(|flagged| flagged == key)
    }

    /// What is stated, as [`Reading::set`] takes it.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        let texts = [
            self.fit.map(|fit| fit.crop.to_string()),
            self.fit.map(|fit| fit.mode.word().into()),
            self.fit.map(|fit| fit.interpolation.word().into()),
            self.emnist.map(|emnist| emnist.word().into()),
            self.pixel_order.map(|order| order.word().into()),
            self.label_column.clone(),
            self.normalize.map(|normalize| normalize.to_string()),
        ];
        Self::KEYS.into_iter().zip(texts).filter_map(|(key, text)| Some((key, text?)))
    }
}
