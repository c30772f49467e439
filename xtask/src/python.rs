//! The virtual environment in `target/venv`, which holds the Python tools, the oracle and the peers.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    fs,
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result};

use crate::{command, copy_files, lavapipe::Settings, root, run};

pub(crate) struct Environment {
    python: PathBuf,
}

impl Environment {
    /// Creates the environment if need be, and installs `packages` at the versions of `constraints.txt`.
    pub(crate) fn with(packages: &[&str]) -> Result<Self> {
        let (system, inside) =
            if cfg!(windows) { ("python", "Scripts/python.exe") } else { ("python3", "bin/python") };
        let environment = Self { python: root().join("target/venv").join(inside) };
        // uv installs PyTorch in a tenth of pip's time.
        if !environment.python("-m uv --version").output().is_ok_and(|output| output.status.success()) {
            run(&mut command(system, "-m venv target/venv"))
                .context("Python 3.11 or later, with venv, is needed")?;
            run(&mut environment.python("-m pip install --quiet uv"))?;
        }
        run(environment.install("--constraint xtask/constraints.txt maturin").args(packages))?;
        Ok(environment)
    }

    pub(crate) fn python(&self, arguments: &str) -> Command {
        command(&self.python, arguments)
    }

    pub(crate) fn install(&self, arguments: &str) -> Command {
        let mut command = self.python(&format!("-m uv pip install --quiet {arguments}"));
        command.arg("--python").arg(&self.python);
        command
    }

    /// With these, cargo builds the native module for this Python, and tests find its packages.
    pub(crate) fn settings(&self) -> Settings {
        let (folder, python) = (root().join("target/venv").into(), self.python.clone().into());
        vec![("VIRTUAL_ENV", folder), ("PYO3_PYTHON", python), ("PYO3_BUILD_EXTENSION_MODULE", "1".into())]
    }

    /// Installs the package with the native module that was built with the tests. maturin would compile it all again.
    pub(crate) fn install_built_polyop(&self) -> Result<()> {
        let packages =
            self.python("-c").arg("import sysconfig; print(sysconfig.get_path('platlib'))").output()?.stdout;
        let package = PathBuf::from(String::from_utf8(packages)?.trim()).join("polyop");
        if package.exists() {
            fs::remove_dir_all(&package)?;
        }
        copy_files(&root().join("bindings/python/polyop"), &package)?;
        let (built, name) = (
            format!("{DLL_PREFIX}_native{DLL_SUFFIX}"),
            if cfg!(windows) { "_native.pyd" } else { "_native.abi3.so" },
        );
        fs::copy(root().join("target/debug").join(built), package.join(name))?;
        run(self
            .python("xtask/entry_points.py")
            .arg(package.with_file_name(format!("polyop-{}.dist-info", env!("CARGO_PKG_VERSION")))))
    }

    /// Builds the wheel with maturin's `options`, and installs it.
    pub(crate) fn install_polyop(&self, options: &str) -> Result<()> {
        run(self.install("--reinstall --no-deps --no-cache").arg(self.build_wheel(options)?))
    }

    pub(crate) fn build_wheel(&self, options: &str) -> Result<PathBuf> {
        let wheels = root().join("target/wheel");
        if wheels.exists() {
            fs::remove_dir_all(&wheels)?;
        }
        run(&mut self.python(&format!(
            "-m maturin build --locked --out target/wheel --compatibility linux {options}"
        )))?;
        Ok(fs::read_dir(wheels)?.next().context("maturin built no wheel")??.path())
    }
}
