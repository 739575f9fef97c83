//! Running one mode of a package, or all its checks.

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow, bail, ensure};

use crate::config::Step;
use crate::flags::Flags;
use crate::history::{History, UNINSTALLED};
use crate::host::{Host, Stop};
use crate::package::{Package, ROOT_DIR, STEP_DIR};
use crate::{Mode, Stopped, directories, files, gpu_lock, log, overlay, process, say};

#[derive(clap::Args, Debug)]
#[group(id = "stage")]
pub struct Options {
    /// Which of the package's lists of steps to run.
    mode: Mode,
    /// Where the host's root is mounted.
    host_root: PathBuf,
    /// The package's directory, as the host sees it.
    package_dir: PathBuf,
}

#[derive(clap::Args, Debug)]
pub struct Verification {
    /// Where the host's root is mounted.
    host_root: PathBuf,
    /// A copy of the package, as the host sees it. It is removed afterwards.
    package_dir: PathBuf,
    /// Also run the checks that follow an interrupt.
    #[arg(long)]
    post_interrupt: bool,
}

/// What the container's environment tells the runner.
struct Settings {
    /// The rollout's name for the package, from `<rollout>-<uid>-<generation>_<package>_<version>`.
    package: Option<String>,
    state: PathBuf,
    logs: Option<PathBuf>,
    ignores_flags: bool,
}

impl Settings {
    fn from_env() -> Self {
        let text = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name, default: &str| Path::new("/").join(text(name).as_deref().unwrap_or(default));
        let is = |name, wanted| text(name).is_some_and(|value| value.eq_ignore_ascii_case(wanted));
        Self {
            package: text("SKYHOOK_RESOURCE_ID").and_then(|id| id.split('_').nth(1).map(str::to_owned)),
            state: path("SKYHOOK_ROOT_DIR", "/etc/skyhook"),
            logs: (!is("SKYHOOK_AGENT_WRITE_LOGS", "false")).then(|| path("SKYHOOK_LOG_DIR", "/var/log/skyhook")),
            ignores_flags: is("OVERLAY_ALWAYS_RUN_STEP", "true"),
        }
    }
}

pub fn run(options: &Options, stop: &Stop) -> anyhow::Result<()> {
    let settings = Settings::from_env();
    let dir = Path::new("/").join(&options.package_dir);
    let name = settings.package.clone().unwrap_or_else(|| dir.display().to_string());
    run_package(options, &dir, &settings, stop).with_context(|| format!("package {name}, {}", options.mode))
}

/// Lays no file and writes no flag or history, so a host that has drifted is left as it was found.
pub fn verify(options: &Verification, stop: &Stop) -> anyhow::Result<()> {
    let (settings, dir) = (&Settings::from_env(), Path::new("/").join(&options.package_dir));
    let (host, package) = (&Host::enter(&options.host_root)?, &load(&dir)?);
    let owner = settings.package.as_deref().unwrap_or(&package.config.name);
    let mut modes = vec![Mode::ApplyCheck, Mode::ConfigCheck];
    modes.extend(options.post_interrupt.then_some(Mode::PostInterruptCheck));
    let result = modes.into_iter().try_for_each(|mode| {
        let flags = Flags::new(&settings.state, &package.config, owner);
        let stage = Stage { mode, host, package, settings, stop, flags, previous_version: None };
        stage.steps().iter().try_for_each(|step| stage.run_step(step)).with_context(|| mode)
    });
    directories::discard(&dir);
    result
}

fn run_package(options: &Options, dir: &Path, settings: &Settings, stop: &Stop) -> anyhow::Result<()> {
    let mode = options.mode;
    let host = Host::enter(&options.host_root)?;
    let held = directories::hold(dir)?;
    let package = load(dir)?;
    let owner = settings.package.as_deref().unwrap_or(&package.config.name);
    let history = History::new(&settings.state, &package.config, owner);
    let stage = Stage {
        mode,
        host: &host,
        package: &package,
        settings,
        stop,
        flags: Flags::new(&settings.state, &package.config, owner),
        previous_version: mode.upgrades().then(|| history.latest()).transpose()?,
    };

    let _work = gpu_lock::keep_probes_away();
    stage.prepare()?;
    if !mode.is_check() {
        return stage.work();
    }
    stage.check()?;
    match mode {
        Mode::ApplyCheck | Mode::UpgradeCheck => history.record(&package.config.version)?,
        Mode::UninstallCheck => stage.flags.clear().and_then(|()| history.record(UNINSTALLED))?,
        _ => {}
    }
    drop(held);
    directories::prune(dir, owner, mode.uninstalls());
    Ok(())
}

fn load(dir: &Path) -> anyhow::Result<Package> {
    let (package, findings) = Package::inspect(dir);
    let Some((first, others)) = findings.errors.split_first() else { return Ok(package) };
    others.iter().for_each(say);
    let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
    bail!("{first}{more}; fix the package with the help of `haulout package check`, and roll out a new version")
}

struct Stage<'a> {
    mode: Mode,
    host: &'a Host,
    package: &'a Package,
    settings: &'a Settings,
    stop: &'a Stop,
    flags: Flags<'a>,
    /// Set in the upgrade modes.
    previous_version: Option<String>,
}

impl Stage<'_> {
    fn prepare(&self) -> anyhow::Result<()> {
        files::write(&self.status_file("START"), "")?;
        if self.mode.uninstalls() {
            return Ok(());
        }
        // First, so that a package that cannot run leaves the host as it was.
        let missing = self.package.missing_config_files().join(", ");
        ensure!(
            missing.is_empty(),
            "expected config files are missing: {missing}; add them to the package's configMap"
        );
        if matches!(self.mode, Mode::Apply | Mode::Upgrade) {
            self.flags.clear_if_overtaken()?;
            self.flags.note_start(self.mode)?;
        }
        let root_dir = self.package.dir.join(ROOT_DIR);
        if root_dir.is_dir() { overlay::lay(&root_dir, Path::new("/")) } else { Ok(()) }
    }

    /// Stops at the first failure.
    fn work(&self) -> anyhow::Result<()> {
        let heeds_flags = self.mode.heeds_flags() && !self.settings.ignores_flags;
        for step in self.steps() {
            let flags = if heeds_flags && !step.idempotent { self.flags.find(self.mode, step)? } else { Vec::new() };
            if !flags.is_empty() {
                say(format_args!("step {} has run before; to run it again, remove {flags:?}", step.name));
                continue;
            }
            self.run_step(step)?;
            self.flags.set(self.mode, step)?;
        }
        Ok(())
    }

    /// Runs every step, and fails if any did.
    fn check(&self) -> anyhow::Result<()> {
        let all_checked = self.status_file(&format!("{}_ALL_CHECKED", self.mode));
        files::remove(&all_checked)?;
        let (mut results, mut failures) = (Vec::new(), Vec::new());
        for step in self.steps() {
            let result = self.run_step(step);
            results.push(format!("{} {}", step.path, if result.is_err() { "True" } else { "False" }));
            match result {
                Err(error) if error.is::<Stopped>() => return Err(error),
                Err(error) => failures.push(error),
                Ok(()) => {}
            }
        }
        files::write(&self.status_file("check_results"), &results.join("\n"))?;
        failures.iter().skip(1).for_each(|error| say(format_args!("{error:#}")));
        match failures.as_slice() {
            [] => files::write(&all_checked, ""),
            [only] => bail!("{only:#}"),
            [first, ..] => bail!("{} of {} checks failed; the first: {first:#}", failures.len(), results.len()),
        }
    }

    /// A mode that is missing has no steps, and succeeds.
    fn steps(&self) -> &[Step] {
        let steps = self.package.config.modes.get(&self.mode).map_or(&[][..], Vec::as_slice);
        if steps.is_empty() {
            say(format_args!("the package has no {} steps", self.mode));
        }
        steps
    }

    fn status_file(&self, name: &str) -> PathBuf {
        self.settings.state.join("flags").join(name)
    }

    fn run_step(&self, step: &Step) -> anyhow::Result<()> {
        let title = format!("step {} ({})", step.name, step.path);
        ensure!(!self.stop.is_requested(), Stopped(format!("before {title}")));
        let command = self.command(step).with_context(|| title.clone())?;
        make_executable(&self.package.program(step))?;
        let config = &self.package.config;
        let logs = self.settings.logs.as_ref();
        let log = logs.and_then(|logs| log::open(&logs.join(&config.name).join(&config.version).join(&step.path)));

        say(format_args!("running {title}"));
        let run = || process::run(command, log);
        let ended = if step.on_host { run() } else { self.host.in_container(run)? };
        let ended = ended.map_err(|error| anyhow!("{title} cannot start: {}", self.explain(step, &error)))?;
        match ended.status.code() {
            Some(code) if step.return_codes.contains(&code) => Ok(()),
            // A host that is shutting down signals every process, and that is no fault of the step's.
            None if self.stop.is_requested() => bail!(Stopped(format!("during {title}"))),
            Some(0) => bail!("{title} {ended}, but its returncodes are {:?}; fix either", step.return_codes),
            _ => bail!("{title} {ended}; read this container's log, and fix the host, the config or the package"),
        }
    }

    fn command(&self, step: &Step) -> anyhow::Result<Command> {
        let dir = if step.on_host { self.package.dir.clone() } else { self.host.mounted(&self.package.dir) };
        let mut command = Command::new(dir.join(STEP_DIR).join(&step.path));
        for argument in &step.arguments {
            command.arg(substitute(argument)?);
        }
        command.current_dir(&dir).envs(&step.env).env("SKYHOOK_DIR", &dir).env("STEP_ROOT", dir.join(STEP_DIR));
        if let Some(previous) = &self.previous_version {
            let current = &self.package.config.version;
            command.env("PREVIOUS_VERSION", previous).env("CURRENT_VERSION", current);
            if step.takes_versions {
                command.args([previous, current]);
            }
        }
        Ok(command)
    }

    /// The kernel's own errors mislead here: "no such file" is about the interpreter.
    fn explain(&self, step: &Step, error: &io::Error) -> String {
        let place = if step.on_host { "on the host" } else { "in the runner's image, and on_host is false" };
        match (self.package.start_problem(step), error.kind()) {
            (Some(problem), _) => format!("it {problem}"),
            (None, ErrorKind::NotFound) => format!("its interpreter is not {place}; fix its #! line"),
            (None, ErrorKind::PermissionDenied) => format!("{error}; see that its file system is not mounted noexec"),
            (None, _) => error.to_string(),
        }
    }
}

fn substitute(argument: &str) -> anyhow::Result<OsString> {
    let Some(name) = argument.strip_prefix("env:") else { return Ok(argument.into()) };
    env::var_os(name).with_context(|| format!("the argument {argument} is not set; add {name} to the package's env"))
}

fn make_executable(program: &Path) -> io::Result<()> {
    let mut permissions = fs_err::metadata(program)?.permissions();
    permissions.set_mode(permissions.mode() | 0o111);
    fs_err::set_permissions(program, permissions)
}
