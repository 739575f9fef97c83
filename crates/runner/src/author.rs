//! Tools for people who write packages. They run no step.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail};

use crate::config::Findings;
use crate::package::{Package, STEP_DIR};

/// Each file's path and content, in which `@NAME@` stands for the package's name.
const TEMPLATE: [(&str, &str); 7] = [
    ("Dockerfile", include_str!("../template/Dockerfile")),
    ("config.json", include_str!("../template/config.json")),
    ("rollout.yaml", include_str!("../template/rollout.yaml")),
    ("skyhook_dir/config.sh", include_str!("../template/skyhook_dir/config.sh")),
    ("skyhook_dir/config_check.sh", include_str!("../template/skyhook_dir/config_check.sh")),
    ("skyhook_dir/uninstall.sh", include_str!("../template/skyhook_dir/uninstall.sh")),
    ("skyhook_dir/uninstall_check.sh", include_str!("../template/skyhook_dir/uninstall_check.sh")),
];

/// Makes the folder `dir`, with a working package that is named after it.
pub fn create(dir: &Path) -> anyhow::Result<()> {
    let name = dir.file_name().and_then(|name| name.to_str()).filter(|name| suits_a_rollout(name));
    let name = name.with_context(|| {
        format!(
            "{dir:?} cannot name a package; use 2 to 43 lower-case letters, digits and dashes, starting and ending \
             with a letter"
        )
    })?;
    match fs_err::create_dir(dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} already exists; choose another name, or remove it", dir.display())
        }
        result => result?,
    }
    fs_err::create_dir(dir.join(STEP_DIR))?;
    for (path, content) in TEMPLATE {
        fs_err::write(dir.join(path), content.replace("@NAME@", name))?;
        if path.starts_with(STEP_DIR) {
            fs_err::set_permissions(dir.join(path), PermissionsExt::from_mode(0o755))?;
        }
    }
    Ok(())
}

fn suits_a_rollout(name: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase();
    (2..=43).contains(&name.len())
        && name.starts_with(is_letter)
        && name.ends_with(is_letter)
        && name.chars().all(|c| is_letter(c) || c.is_ascii_digit() || c == '-')
}

/// The errors are those for which the runner would refuse the package on a host.
pub fn check(dir: &Path) -> Findings {
    Package::inspect(dir).1
}
