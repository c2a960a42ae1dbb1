//! `warpsmith op`: one operation on the tensors of a file.

mod job;

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use self::job::{Job, OPERATIONS};
use super::options::Options;
use crate::files::overwrite::{self, Contents};
use crate::files::tensors::TensorFile;
use crate::tensor::{bf16, f16};
use crate::{Error, Precision, Result};

const DETAILS: &str = "\
FILE has PyTorch's layouts, and its metadata `op` names the operation. [Optional] tensors:

  op                      reads                             writes   and with dy
  dense, conv2d           x w [b] [dy]                      y        dx dw db
  separable               x w_dw [b_dw] w_pw [b_pw] [dy]    y        dx dw_dw db_dw dw_pw db_pw
  maxpool2d, avgpool2d    x [dy]                            y        dx
  softmax_cross_entropy   x labels                          loss dx

Other metadata: stride, padding, dilation, kernel (each H,W), groups, relu, flip, dtype.

Example:
  warpsmith op conv.safetensors --out y.safetensors --precision tf32";

#[derive(Args)]
#[command(after_help = DETAILS)]
pub struct Op {
    /// A safetensors file with the inputs
    file: PathBuf,
    /// The safetensors file to write
    #[arg(long)]
    out: PathBuf,
}

impl Op {
    pub fn run(&self, options: &Options) -> Result<()> {
        let file = TensorFile::open(&self.file)?;
        overwrite::check(&self.out, Contents::Results, std::slice::from_ref(&self.file))?;
        let Some(op) = file.metadata("op").map(|op| op.trim().to_lowercase()) else {
            return Err(file.error(format!("has no metadata `op`; set it to {OPERATIONS}")));
        };
        let precision = match (options.precision(), stated_type(&file)?) {
            (asked @ (Precision::Bf16 | Precision::F16 | Precision::F64), _) | (asked, None) => {
                asked
            }
            (_, Some(stated)) => stated,
        };
        let device = options.open_device()?.with_precision(precision);

        let job = Job::new(&file, &device);
        let run = match precision {
            Precision::Bf16 => Job::run::<bf16>,
            Precision::F16 => Job::run::<f16>,
            Precision::F64 => Job::run::<f64>,
            Precision::F32 | Precision::Ieee | Precision::Tf32 => Job::run::<f32>,
        };
        let shapes = run(&job, &op, &self.out).map_err(|error| match error {
            Error::Invalid(cause) => file.error(cause),
            other => other,
        })?;

        let (name, precision) = (device.kind().to_string(), precision.to_string());
        let mut text = format!("{op} on {name} in {precision}; wrote {}", self.out.display());
        let mut tensors = serde_json::Map::new();
        for (name, shape) in shapes {
            text += &format!("\n  {name:<6}{shape:?}");
            tensors.insert(name.to_owned(), json!(shape));
        }
        let json = json!({
            "op": op,
            "device": name,
            "tier": device.tier().map(|tier| tier.to_string()),
            "precision": precision,
            "out": self.out.to_string_lossy(),
            "tensors": tensors,
        });
        options.report(json, text)
    }
}

/// The precision that the file's `dtype` calls for, as PyTorch or NumPy may spell it, or else an input of `f64`.
fn stated_type(file: &TensorFile) -> Result<Option<Precision>> {
    const INPUTS: [&str; 8] = ["x", "w", "b", "w_dw", "b_dw", "w_pw", "b_pw", "dy"];
    let text = file.metadata("dtype").unwrap_or("f32");
    match text.trim().to_lowercase().trim_start_matches("torch.") {
        "f64" | "float64" | "double" => Ok(Some(Precision::F64)),
        "bf16" | "bfloat16" => Ok(Some(Precision::Bf16)),
        "f16" | "float16" | "half" => Ok(Some(Precision::F16)),
        "f32" | "float32" | "float" => {
            Ok(INPUTS.iter().any(|name| file.is_f64(name)).then_some(Precision::F64))
        }
        _ => Err(file
            .error(format!("metadata `dtype` is \"{text:.40}\": expected f32, f64, bf16 or f16"))),
    }
}
