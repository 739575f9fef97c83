//! A package's `config.json`, read so that every problem is found at once.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Mode;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The name and version place flags, history and logs. They often differ from the rollout's.
    pub name: String,
    pub version: String,
    pub expected_files: Vec<String>,
    pub modes: BTreeMap<Mode, Vec<Step>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub name: String,
    /// Below `skyhook_dir/`.
    pub path: String,
    pub arguments: Vec<String>,
    pub return_codes: Vec<i32>,
    pub on_host: bool,
    /// Safe to repeat, so its flag is never consulted.
    pub idempotent: bool,
    /// Takes the previous and the current version as its arguments.
    pub takes_versions: bool,
    pub env: BTreeMap<String, String>,
}

/// What is wrong with a package. Any error stops it from running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Config {
    /// The result may be run only if no error was added to `findings`. A field in error is left empty.
    pub fn parse(bytes: &[u8], findings: &mut Findings) -> Self {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let problem = match serde_json::from_str(&text) {
            _ if is_malformed => "is not UTF-8; save it in that encoding".to_owned(),
            Ok(Value::Object(fields)) => return Fields { at: "config.json".to_owned(), fields, findings }.config(),
            Ok(_) => "is not a JSON object".to_owned(),
            Err(error) => format!("is not valid JSON: {error}"),
        };
        findings.errors.push(format!("config.json {problem}"));
        Self::default()
    }
}

/// One JSON object, whose fields are taken one by one.
struct Fields<'a> {
    at: String,
    fields: Map<String, Value>,
    findings: &'a mut Findings,
}

impl Fields<'_> {
    fn config(mut self) -> Config {
        self.take_if("schema_version", "\"v1\"", |version: &String| version == "v1");
        let config = Config {
            name: self
                .take_if("package_name", "a name with no /", |name: &String| is_inside(name) && !name.contains('/')),
            version: self.take_if("package_version", "a version like \"1.2.3\"", |version: &String| {
                semver::Version::parse(version).is_ok()
            }),
            expected_files: self.take_if("expected_config_files", "a list of file names", |files: &Vec<String>| {
                files.iter().all(|file| is_inside(file))
            }),
            modes: self.take("modes", "an object").map(|modes| self.modes(modes)).unwrap_or_default(),
        };
        self.finish("$schema");
        config
    }

    fn modes(&mut self, named: Map<String, Value>) -> BTreeMap<Mode, Vec<Step>> {
        let mut modes = BTreeMap::new();
        for (name, steps) in named {
            match (Mode::parse(&name), steps) {
                (None, _) => self.error(format!(
                    "{name:?} is not a mode; use apply, upgrade, config, post-interrupt or uninstall, or one of \
                     those with -check"
                )),
                (Some(_), Value::Array(steps)) if steps.is_empty() => {}
                (Some(mode), Value::Array(steps)) => {
                    modes.insert(mode, (1..).zip(steps).map(|(n, step)| self.nested_step(mode, n, step)).collect());
                }
                (Some(mode), _) => {
                    self.error(format!("{mode} must be a list of steps"));
                    modes.insert(mode, Vec::new());
                }
            }
        }
        if modes.keys().all(|mode| mode.is_check()) {
            self.error("no mode does any work; add a step to apply or config".to_owned());
        }
        for mode in modes.keys().filter(|mode| !modes.contains_key(&mode.check())) {
            self.error(format!("nothing checks {mode}; add a step to {}", mode.check()));
        }
        modes
    }

    fn nested_step(&mut self, mode: Mode, number: usize, step: Value) -> Step {
        let Value::Object(fields) = step else {
            self.error(format!("{mode} step {number} must be an object"));
            return Step::default();
        };
        Fields { at: format!("{}, {mode} step {number}", self.at), fields, findings: self.findings }.step(mode)
    }

    fn step(mut self, mode: Mode) -> Step {
        if self.fields.get("env").is_none_or(Value::is_null) {
            self.fields.insert("env".to_owned(), Map::new().into());
        }
        let step = Step {
            name: self.take_if("name", "letters, digits, _, - and .", |name: &String| {
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
            }),
            path: self.take_if("path", "a relative path inside skyhook_dir/", |path: &String| is_inside(path)),
            arguments: self.take("arguments", "a list of strings").unwrap_or_default(),
            return_codes: self.take_if("returncodes", "a list of exit codes, like [0]", |c: &Vec<i32>| !c.is_empty()),
            on_host: self.take("on_host", "true or false").unwrap_or(true),
            idempotent: self.take("idempotence", "true or false").unwrap_or(true),
            takes_versions: self.take("upgrade_step", "true or false").unwrap_or(false),
            env: self.take_if("env", "an object of names and strings", |env: &BTreeMap<String, String>| {
                env.keys().all(|name| !name.is_empty() && !name.contains('='))
            }),
        };
        if step.takes_versions && !mode.upgrades() {
            self.error("upgrade_step is only for upgrade and upgrade-check; set it to false".to_owned());
        }
        if step.takes_versions && !step.arguments.is_empty() {
            self.error("an upgrade_step is given the two versions as its arguments; remove its own".to_owned());
        }
        self.finish("requires_interrupt");
        step
    }

    fn take<T: DeserializeOwned>(&mut self, key: &str, expected: &str) -> Option<T> {
        self.take_valid(key, expected, |_| true)
    }

    fn take_if<T: DeserializeOwned + Default>(&mut self, key: &str, expected: &str, valid: fn(&T) -> bool) -> T {
        self.take_valid(key, expected, valid).unwrap_or_default()
    }

    fn take_valid<T: DeserializeOwned>(&mut self, key: &str, expected: &str, valid: fn(&T) -> bool) -> Option<T> {
        let Some(value) = self.fields.remove(key) else {
            self.error(format!("{key} is missing; it must be {expected}"));
            return None;
        };
        let taken = T::deserialize(&value).ok().filter(valid);
        if taken.is_none() {
            self.error(format!("{key} is {:.80}; it must be {expected}", value.to_string()));
        }
        taken
    }

    fn error(&mut self, problem: String) {
        self.findings.errors.push(format!("{}: {problem}", self.at));
    }

    /// A field that nothing took is most likely misspelt.
    fn finish(self, harmless: &str) {
        for key in self.fields.keys().filter(|key| *key != harmless) {
            self.findings.warnings.push(format!("{}: the unknown field {key:?} is ignored", self.at));
        }
    }
}

/// Whether `path` names something below the folder that it is joined to.
fn is_inside(path: &str) -> bool {
    let mut parts = Path::new(path).components().filter(|part| *part != Component::CurDir).peekable();
    parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_)))
}
