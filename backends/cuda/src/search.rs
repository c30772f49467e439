//! Where NVIDIA's libraries may be, and how their functions are found.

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

pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A library: its name, what follows the version in its file on Windows, and the variable that can name the file.
pub(crate) struct Wanted(&'static str, &'static str, &'static str);

pub(crate) const NVRTC: Wanted = Wanted("nvrtc", "0_0", "POLYOP_NVRTC");
pub(crate) const CUBLASLT: Wanted = Wanted("cublasLt", "", "POLYOP_CUBLASLT");

/// The libraries to try, in order: on the loader's own path, in Python's packages, and in a toolkit.
pub(crate) fn candidates(Wanted(name, suffix, setting): Wanted) -> Vec<PathBuf> {
    let file_name = |version| {
        if cfg!(windows) {
            format!("{name}64_{version}{suffix}.dll")
        } else {
            format!("lib{name}.so.{version}")
        }
    };
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(named) = variable(setting) {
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

/// Declares `Functions`: those of a library, which all give a status.
macro_rules! functions {
    ($($field:ident = $symbol:literal($($parameter:ty),*);)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) -> std::ffi::c_int,)*
        }

        impl Functions {
            /// # Safety
            /// The library must be the one that has them, and outlive the functions.
            unsafe fn of(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of its header.
                Ok(unsafe { Self { $($field: *library.get($symbol)?,)* } })
            }
        }
    };
}
pub(crate) use functions;
