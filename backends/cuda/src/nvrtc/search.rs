//! Where NVRTC may be.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Mutex,
};

use crate::device::lock;

/// The major versions of CUDA that are looked for, the newest first.
const VERSIONS: [u32; 3] = [14, 13, 12];

static PACKAGES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds folders of Python packages, in which NVIDIA's `nvidia-cuda-nvrtc` may be. It counts only before CUDA's first use.
pub fn search_packages_in(folders: impl IntoIterator<Item = PathBuf>) {
    lock(&PACKAGES).extend(folders);
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn file_name(version: u32) -> String {
    if cfg!(windows) { format!("nvrtc64_{version}0_0.dll") } else { format!("libnvrtc.so.{version}") }
}

/// The libraries to try, in order: on the loader's own path, in Python's packages, and in a toolkit.
pub(super) fn candidates() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(named) = variable("POLYOP_NVRTC") {
        return vec![named];
    }
    // An environment that is not activated still shows on the path, as its folder of programs.
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter_map(|programs| programs.parent().map(Path::to_owned));
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
    let prefixes: Vec<_> =
        named.chain(on_path).chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from)).collect();

    let in_prefix = |prefix: &PathBuf| {
        let pythons = entries(&prefix.join("lib"))
            .filter(|it| it.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python3")));
        pythons.chain([prefix.join("Lib")]).map(|python| python.join("site-packages"))
    };
    let packages = lock(&PACKAGES).clone().into_iter().chain(prefixes.iter().flat_map(in_prefix));
    // CUDA 12's packages have a folder each, and later versions have one for all.
    let roots = packages.flat_map(|folder| entries(&folder.join("nvidia"))).chain(prefixes.iter().cloned());
    let folders =
        roots.flat_map(|root| ["lib", "lib64", "bin", "bin/x64", "bin/x86_64"].map(|it| root.join(it)));
    let files = folders.flat_map(|folder| VERSIONS.map(|version| folder.join(file_name(version))));
    VERSIONS
        .map(|version| file_name(version).into())
        .into_iter()
        .chain(files.filter(|file| file.is_file()))
        .collect()
}
