//! The flags of `train`, and the recipe that they make.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};

use crate::cli::model_flags::ModelFlags;
use crate::nn::{BatchNormMode, Freeze, Init, Method, Model, Recipe, Schedule};

const EXAMPLES: &str = "\
Examples:
  warpsmith train --data digits --test digits --model cnn --out cnn.safetensors
  warpsmith train --data photos/ --input 3x64x64 --validation 0.1 --plot run.svg --out m.safetensors
  warpsmith train --data train.csv --model dense:64,relu,dense:10 --optimizer sgd --lr 0.05 --out m.safetensors
  warpsmith train --from resnet18.safetensors --data pets/ --augment flip --out pets.safetensors
  warpsmith train --resume cnn.safetensors";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Train {
    /// The data set: digits, IDX files, a CSV, a folder of class folders, or safetensors
    #[arg(long, value_name = "D", required_unless_present = "resume")]
    pub data: Option<PathBuf>,
    /// A data set to score after each epoch
    #[arg(long, value_name = "D")]
    pub test: Option<PathBuf>,
    /// mlp, cnn, separable, resnet9, resnet18, resnet50, mobilenet-v2 or a layer list [default: cnn for images, else mlp]
    #[arg(long, value_name = "M", conflicts_with_all = ["from", "layers"])]
    pub model: Option<String>,
    /// Start from this model's weights, with a new head if the data has other classes
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// The model to write after each epoch; its checkpoint goes to FILE.checkpoint
    #[arg(long, value_name = "FILE", required_unless_present = "resume")]
    pub out: Option<PathBuf>,
    /// Carry on the run that was to write FILE; add --data or --test if they have moved
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["model", "from", "out", "RecipeFlags", "ModelFlags"]
    )]
    pub resume: Option<PathBuf>,
    /// Draw the loss and the accuracy of each epoch
    #[arg(long, value_name = "F.svg")]
    pub plot: Option<PathBuf>,
    #[command(flatten)]
    pub recipe: RecipeFlags,
    #[command(flatten)]
    pub description: ModelFlags,
}

#[derive(Args)]
#[command(next_help_heading = "How to train")]
pub struct RecipeFlags {
    /// Passes over the data [default: 8, more for a small data set]
    #[arg(long, value_name = "N", value_parser = count())]
    epochs: Option<usize>,
    /// Samples in each update [default: 128, fewer for a small data set]
    #[arg(long, value_name = "N", value_parser = count())]
    batch: Option<usize>,
    /// Decides the first weights, the shuffles and the dropout masks
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// The rule for an update
    #[arg(long, default_value = "adam", ignore_case = true)]
    pub optimizer: Method,
    /// The learning rate [default: 0.002 for adam, 0.03 for momentum, 0.1 for sgd; less to fine-tune]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true, value_parser = not_negative)]
    lr: Option<f64>,
    /// How the rate changes [default: constant with --lr, else warm-cosine]
    #[arg(long, ignore_case = true)]
    schedule: Option<Schedule>,
    /// Add this times each weight to its gradient [default: 0.01 for adamw, else 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = not_negative)]
    weight_decay: Option<f64>,
    /// Keep each element of the gradient within ±X
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = not_negative)]
    clip: Option<f64>,
    /// Hold back this share of the data, such as 0.1, and score it after each epoch
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true, value_parser = not_negative)]
    validation: Option<f64>,
    /// Spread this share of each label over all classes
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true, value_parser = not_negative)]
    label_smoothing: Option<f64>,
    /// Vary each image at random
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    augment: Vec<Augmentation>,
    /// Whether batch norms take each batch's statistics, or keep their running ones
    #[arg(long, value_name = "MODE", default_value = "train", ignore_case = true)]
    batchnorm: BatchNormMode,
    /// Train only the head, or only the layers after the one with this key
    #[arg(long, value_name = "KEY")]
    pub freeze: Option<Option<String>>,
    /// How the first weights are drawn [default: torch with batch norms, else he]
    #[arg(long, ignore_case = true, conflicts_with = "from")]
    init: Option<Init>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Augmentation {
    /// Mirror half of the images
    Flip,
    /// Shift by up to an eighth of each side
    Crop,
}

/// PyTorch's default for AdamW.
const ADAMW_DECAY: f64 = 0.01;

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u32::MAX.into())
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
    number.ok_or("expected a number of 0 or more, such as 0.1")
}

impl RecipeFlags {
    pub fn init_for(&self, model: &Model) -> Init {
        self.init.unwrap_or(if model.has_batch_norms() { Init::Torch } else { Init::He })
    }

    /// The recipe for so many samples, and for the `pretrained` model that the run starts from.
    pub fn for_samples(&self, samples: usize, pretrained: Option<&Model>) -> Recipe {
        let default = Recipe::for_samples(samples);
        let decay =
            if self.optimizer == Method::AdamW { ADAMW_DECAY } else { default.weight_decay };
        let schedule = if self.lr.is_some() { Schedule::Constant } else { default.schedule };
        let recipe = Recipe {
            epochs: self.epochs.unwrap_or(default.epochs),
            batch: self.batch.unwrap_or(default.batch),
            seed: self.seed,
            method: self.optimizer,
            rate: self.optimizer.default_rate(),
            schedule: self.schedule.unwrap_or(schedule),
            weight_decay: self.weight_decay.unwrap_or(decay),
            clip: self.clip,
            validation: self.validation.unwrap_or(default.validation),
            label_smoothing: self.label_smoothing.unwrap_or(default.label_smoothing),
            batch_norm: self.batchnorm,
            freeze: match self.freeze.clone() {
                Some(key) => key.map_or(Freeze::Backbone, Freeze::Through),
                None => Freeze::Nothing,
            },
            flip: self.augment.contains(&Augmentation::Flip),
            crop: self.augment.contains(&Augmentation::Crop),
        };
        let share = pretrained.map_or(1.0, |model| model.fine_tuning_share(&recipe));
        Recipe { rate: self.lr.unwrap_or(share * recipe.rate), ..recipe }
    }
}

/// Names the values of one of the library's enums, which stay free of the command line.
macro_rules! words {
    ($choice:ty { $($variant:ident: $word:literal),+ }) => {
        impl ValueEnum for $choice {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),+]
            }

            fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
                Some(match self { $(Self::$variant => $word.into()),+ })
            }
        }
    };
}

words!(Method { Sgd: "sgd", Momentum: "momentum", Adam: "adam", AdamW: "adamw" });
words!(BatchNormMode { Train: "train", Frozen: "frozen" });
words!(Init { He: "he", Xavier: "xavier", Lecun: "lecun", Torch: "torch" });
words!(Schedule {
    Constant: "constant",
    Linear: "linear",
    Cosine: "cosine",
    WarmCosine: "warm-cosine"
});
