//! From a model's name and the shared flags to a session.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::{Mutex, Once},
    time::Duration,
};

use axlane::{
    Loader, Options, Program, Session,
    finetune::Learner,
    gpu::Gpu,
    hub::{Hub, ModelSource, ModelSpec, Progress},
    llm,
    runtime::tuning::Tuning,
    simd::{Isa, Level},
    train::Adapter,
};
use indicatif::{DecimalBytes, ProgressBar};

use crate::{Result, terminal, units};

/// The help of every argument that names a model.
pub(crate) const HELP: &str = "An ONNX or GGUF file, a saved program, a folder of safetensors or with model.onnx, or hf:OWNER/NAME[@REVISION][/FILE]";

/// The same, for the commands that take a language model.
pub(crate) const LANGUAGE_MODEL_HELP: &str =
    "A GGUF file, a folder of config.json, safetensors and tokenizer.json, or hf:OWNER/NAME[@REVISION][/FILE.gguf]";

#[derive(clap::Args)]
#[command(next_help_heading = "Computing")]
pub(crate) struct ComputeFlags {
    /// Where to compute. With gpu, the best adapter runs all that it has kernels for
    #[arg(long, value_enum, default_value = "cpu")]
    device: Device,
    /// Threads to use [default: the physical cores available]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// scalar, sse2, avx, avx2, avx512 or neon [default: $AXLANE_SIMD, or the CPU's best]
    #[arg(long, value_name = "LEVEL")]
    simd: Option<Level>,
    /// Avoid Winograd's convolutions and Strassen's products, which are faster but round more
    #[arg(long)]
    no_winograd: bool,
    /// Do not round activations to 8 bits for products with quantised weights: slower, and more exact
    #[arg(long)]
    f32_activations: bool,
    /// Use the convolution schedules that `axlane tune` saved
    #[arg(long, value_name = "FILE")]
    pub(crate) tuning: Option<PathBuf>,
    /// Refuse a run whose intermediates and outputs need more, such as 500MB or 2GiB [default: the machine's memory]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    memory_limit: Option<usize>,
    /// Fail if one run of the model takes longer
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Device {
    Cpu,
    Gpu,
}

impl ComputeFlags {
    /// Refuses a SIMD level or a device that the machine lacks now, before any download.
    pub(crate) fn options(&self) -> Result<Options> {
        self.simd.map_or_else(Isa::from_env, Isa::new)?;
        let options = Options::default().threads(self.threads).simd(self.simd).winograd(!self.no_winograd);
        let mut options =
            options.byte_activations(!self.f32_activations).memory_limit(self.memory_limit).timeout(self.timeout);
        if self.device == Device::Gpu {
            static NAMED: Once = Once::new();
            let gpu = Gpu::shared()?;
            NAMED.call_once(|| terminal::note(&format!("Running on {gpu}")));
            options = options.device(gpu);
        }
        self.tuning.as_deref().map(axlane::tensor::files::protect);
        Ok(options.tuning(self.tuning.as_ref().map(Tuning::open)))
    }
}

/// `cpu`, or the adapter.
pub(crate) fn device(session: &Session) -> &str {
    session.options().chosen_device().map_or("cpu", |device| device.description())
}

pub(crate) fn find(model: &OsStr) -> Result<ModelSource> {
    Ok(Loader::default().hub(hub()).find(model)?)
}

pub(crate) fn language_model(model: &OsStr) -> Result<llm::Model> {
    Ok(llm::load_from(&ModelSpec::from_os_str(model)?, &hub())?)
}

/// Reads the adapter first, so that a bad one is refused before any download.
pub(crate) fn adapted_language_model(model: &OsStr, adapter: Option<&Path>) -> Result<llm::Model> {
    let adapter = adapter.map(Adapter::load).transpose()?;
    let model = language_model(model)?;
    Ok(if adapter.is_some() { model.with_adapter(adapter) } else { model })
}

/// The same for a decoder or an encoder.
pub(crate) fn learner(model: &OsStr, adapter: Option<&Path>) -> Result<Learner> {
    let adapter = adapter.map(Adapter::load).transpose()?;
    Ok(Learner::load(&ModelSpec::from_os_str(model)?, &hub(), adapter)?)
}

/// Its downloads show their progress.
pub(crate) fn hub() -> Hub {
    let shown = Mutex::new((None, false));
    Hub::from_env().on_progress(move |progress| {
        if let Ok((bar, noted)) = shown.lock().as_deref_mut() {
            match progress.waiting {
                Some(reason) if !*noted => terminal::note(&format!("{}: {reason}", progress.file)),
                Some(_) => {}
                None => show_download(bar, progress),
            }
            *noted = progress.waiting.is_some();
        }
    })
}

fn show_download(current: &mut Option<ProgressBar>, progress: Progress<'_>) {
    if progress.received == 0 {
        *current = None;
    }
    let bar = current.get_or_insert_with(|| {
        let size = progress.total.map(|total| format!(" ({})", DecimalBytes(total))).unwrap_or_default();
        terminal::note(&format!("Downloading {}{size}", progress.file));
        terminal::progress_bar(progress.file, progress.total, "{decimal_bytes}")
    });
    bar.set_position(progress.received);
    if progress.finished {
        bar.finish_and_clear();
        *current = None;
    }
}

pub(crate) fn read(source: &ModelSource) -> Result<Program> {
    Ok(Loader::default().read(source)?)
}

/// Warns, once, if the tuning file does not apply.
pub(crate) fn session(program: Program, options: Options) -> Result<Session> {
    static WARNED: Once = Once::new();
    let session = Session::new(program, options)?;
    if let Some(warning) = session.tuning_warning() {
        WARNED.call_once(|| terminal::note(&format!("warning: {warning}")));
    }
    Ok(session)
}

pub(crate) fn open(model: &OsStr, options: Options) -> Result<(ModelSource, Session)> {
    let source = find(model)?;
    let session = session(read(&source)?, options)?;
    Ok((source, session))
}
