//! A checkpoint's three files, from a folder or from Hugging Face.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use candle_core::{Device, Tensor, safetensors};
use hf_hub::api::sync::{ApiBuilder, ApiRepo};
use tokenizers::Tokenizer;

use crate::config::Config;

pub enum Checkpoint {
    Folder(PathBuf),
    Hub { name: String, repository: Box<ApiRepo> },
}

impl Checkpoint {
    pub fn open(folder_or_name: &str) -> Result<Self> {
        if Path::new(folder_or_name).is_dir() {
            return Ok(Self::Folder(folder_or_name.into()));
        }
        let name = folder_or_name.to_owned();
        let repository = Box::new(ApiBuilder::from_env().build()?.model(name.clone()));
        Ok(Self::Hub { name, repository })
    }

    pub fn config(&self) -> Result<Config> {
        let text = fs::read_to_string(self.file("config.json")?)?;
        Config::parse(&text).context("cannot use config.json")
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let mut tokenizer = Tokenizer::from_file(self.file("tokenizer.json")?)
            .map_err(Error::from_boxed)
            .context("cannot read tokenizer.json")?;
        // The file may keep these settings from training, and they would silently change a prompt.
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        Ok(tokenizer)
    }

    /// They are on the CPU, in the types that the file has.
    pub fn tensors(&self) -> Result<HashMap<String, Tensor>> {
        let file = self.file("model.safetensors");
        if file.is_err() && self.file("model.safetensors.index.json").is_ok() {
            bail!("the weights are sharded, and only a single model.safetensors is supported");
        }
        safetensors::load(file?, &Device::Cpu).context("cannot read model.safetensors")
    }

    fn file(&self, file: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => {
                ensure!(folder.join(file).is_file(), "{} has no {file}", folder.display());
                Ok(folder.join(file))
            }
            Self::Hub { name, repository } => repository.get(file).with_context(|| {
                format!("`{name}` is not a folder, and Hugging Face gave no {file} for that name")
            }),
        }
    }
}
