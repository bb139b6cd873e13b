//! The Python that runs the peers.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    Result,
    engine::{Engine, Job},
    workspace_root,
};

pub(crate) struct Python {
    program: PathBuf,
    /// The engines' packages that are installed.
    pub(crate) versions: BTreeMap<String, String>,
}

impl Python {
    /// The given Python, or else that of an environment which is set up for the purpose.
    pub(crate) fn find(given: Option<&Path>) -> Result<Self> {
        let program = given.map_or_else(set_up, |path| Ok(path.into()))?;
        let versions =
            serde_json::from_slice(&run(Command::new(&program).arg(script("versions.py")), Stdio::piped())?)?;
        Ok(Self { program, versions })
    }

    pub(crate) fn has_axlane(&self) -> bool {
        self.versions.contains_key("axlane")
    }

    pub(crate) fn has_cuda(&self) -> bool {
        self.versions.contains_key("CUDA")
    }

    pub(crate) fn make_zoo(&self, folder: &Path) -> Result<()> {
        eprintln!("Downloading and exporting the zoo's models into {}", folder.display());
        run(Command::new(&self.program).arg(script("make_zoo.py")).arg(folder), Stdio::inherit()).map(drop)
    }

    pub(crate) fn write_operators(&self, folder: &Path) -> Result<()> {
        run(Command::new(&self.program).arg(script("operators.py")).arg(folder), Stdio::inherit()).map(drop)
    }

    pub(crate) fn worker(&self, job: &Job) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(script("worker.py")).arg(workspace_root().join("target/bench-cache"));
        // Beside any other engine NumPy only computes references, and its pool must not spin while that one is timed.
        let threads = if matches!(job.engine, Engine::Numpy | Engine::Torch) { job.threads } else { 1 };
        let blas_threads = if job.engine == Engine::Numpy { threads } else { 1 };
        command.envs(["OMP_NUM_THREADS", "MKL_NUM_THREADS"].map(|name| (name, threads.to_string())));
        command.env("OPENBLAS_NUM_THREADS", blas_threads.to_string()).env("ORT_DISABLE_TELEMETRY", "1");
        command
    }
}

fn script(name: &str) -> PathBuf {
    workspace_root().join("benches/python").join(name)
}

fn set_up() -> Result<PathBuf> {
    let folder = workspace_root().join("target/bench-python");
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    let install = |arguments: &[&str]| {
        let mut pip = Command::new(&python);
        run(pip.current_dir(workspace_root()).args(["-m", "pip", "install"]).args(arguments), Stdio::inherit())
    };
    let (wanted, installed) = (fs::read(script("requirements.txt"))?, folder.join("requirements.txt"));
    if fs::read(&installed).ok().as_ref() != Some(&wanted) {
        eprintln!("Setting up {}", folder.display());
        run(Command::new("python3").args(["-m", "venv"]).arg(&folder), Stdio::inherit())?;
        install(&["--requirement", "benches/python/requirements.txt"])?;
        // Its one further dependency is a telemetry client.
        install(&["--no-deps", "openvino==2026.5.1"])?;
        fs::write(installed, wanted)?;
    }
    eprintln!("Building axlane's Python package from this checkout");
    install(&["--quiet", "--no-deps", "--force-reinstall", "."])?;
    Ok(python)
}

fn run(command: &mut Command, stdout: Stdio) -> Result<Vec<u8>> {
    let output = command.stdout(stdout).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?;
    if output.status.success() { Ok(output.stdout) } else { Err(format!("{command:?} failed").into()) }
}
