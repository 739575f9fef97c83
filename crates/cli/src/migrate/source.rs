//! Finds the settings in files, ConfigMaps and workloads.

use std::path::Path;

use serde_json::{Map, Value};

use crate::migrate::draft::Draft;
use crate::migrate::files::File;
use crate::migrate::kinds;

const OBJECTS: [&str; 3] = ["ConfigMap", "Deployment", "DaemonSet"];
/// Go gives a boolean flag no value from the next word.
const SWITCHES: [&str; 3] = ["dry-run", "circuit-breaker-enabled", "assume-driver-installed"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Toml,
    /// Or JSON.
    Yaml,
    Ini,
    /// A container's flags, such as `--dry-run`, its environment, such as `env.CSP`, and its name, as `name.labeler`.
    Container,
}

/// A file, a ConfigMap's key or a container.
#[derive(Debug)]
pub struct Source {
    /// Names it for the user.
    pub origin: String,
    pub kind: Option<&'static str>,
    pub content: Map<String, Value>,
    /// The folder or ConfigMap, and the name in it.
    place: (String, String),
    text: String,
    /// What to say if it is neither settings nor a template. A source that the user did not name only gets a note.
    complaint: Option<String>,
}

#[derive(Debug, Default)]
pub struct Sources(Vec<Source>);

pub fn syntax(path: &Path) -> Option<Syntax> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "toml" => Some(Syntax::Toml),
        "ini" => Some(Syntax::Ini),
        "yaml" | "yml" | "json" => Some(Syntax::Yaml),
        _ => None,
    }
}

/// The names of the templates that a TOML file refers to.
pub fn templates(file: &File) -> impl Iterator<Item = String> {
    fn collect(table: &Map<String, Value>, names: &mut Vec<String>) {
        for (key, value) in table {
            match value {
                Value::String(name) if key.eq_ignore_ascii_case("templateFileName") => names.push(name.clone()),
                Value::Object(inner) => collect(inner, names),
                _ => {}
            }
        }
    }
    let mut names = Vec::new();
    collect(&toml::from_str(&file.text).unwrap_or_default(), &mut names);
    // A path could put any file of this machine into the policy.
    names.into_iter().filter(|name| Path::new(name).file_name() == Some(name.as_ref()))
}

/// Each document, or why there is none. Only a file that says it is TOML must parse, since a template need not.
fn parse(origin: &str, name: &str, text: &str) -> Result<Result<(Syntax, Vec<Value>), String>, String> {
    let declared = syntax(Path::new(name));
    if declared == Some(Syntax::Ini) {
        return Ok(parse_ini(text).map(|sections| (Syntax::Ini, vec![sections])));
    }
    let not_toml = match toml::from_str(text) {
        Ok(table) => return Ok(Ok((Syntax::Toml, vec![table]))),
        Err(error) => {
            let line = error.span().map_or(1, |span| text.bytes().take(span.start).filter(|&b| b == b'\n').count() + 1);
            format!("it is not TOML (line {line}: {})", error.message().trim())
        }
    };
    if declared == Some(Syntax::Toml) {
        return Err(format!("{origin}: {not_toml}; correct it"));
    }
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    Ok(match (serde_saphyr::from_multiple_with_options::<Value>(text, options), declared) {
        (Ok(documents), _) if documents.iter().any(|document| document.is_object() || document.is_array()) => {
            Ok((Syntax::Yaml, documents))
        }
        (Ok(_), _) => Err(not_toml),
        (Err(error), Some(_)) => Err(format!("it is not YAML or JSON ({error})")),
        (Err(error), None) => Err(format!("{not_toml}, nor YAML or JSON ({error})")),
    })
}

/// A table of sections. An empty value is what the chart renders for an unset one.
fn parse_ini(text: &str) -> Result<Value, String> {
    let file = ini::Ini::load_from_str_noescape(text)
        .map_err(|error| format!("it is not INI (line {}: {})", error.line, error.msg))?;
    let mut sections = Value::Object(Map::new());
    for (section, entries) in file.iter() {
        let section = section.unwrap_or("DEFAULT");
        for (key, value) in entries.iter().filter(|(_, value)| !value.is_empty()) {
            if !std::mem::replace(&mut sections[section][key], value.into()).is_null() {
                return Err(format!("it sets {key} twice in [{section}]"));
            }
        }
    }
    Ok(sections)
}

impl Sources {
    pub fn new(files: &[File]) -> Result<Self, String> {
        let mut sources = Self::default();
        for file in files {
            let text = |part: Option<&std::ffi::OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
            let place = (text(file.path.parent().map(Path::as_os_str)), text(file.path.file_name()));
            let origin = file.path.display().to_string();
            let objects = sources.add(origin, place, &file.text, file.is_named)?;
            objects.iter().try_for_each(|object| sources.add_object(object))?;
        }
        Ok(sources)
    }

    /// Gives the ConfigMaps and workloads that the text holds, if it is not itself a source.
    fn add(
        &mut self,
        origin: String,
        place: (String, String),
        text: &str,
        is_named: bool,
    ) -> Result<Vec<Value>, String> {
        let parsed = parse(&origin, &place.1, text)?;
        let mut source = Source { origin, kind: None, content: Map::new(), place, text: text.into(), complaint: None };
        let complaint = match parsed {
            Err(error) => format!("{error}; correct it"),
            Ok((syntax, documents)) => {
                let mut objects = Vec::new();
                documents.iter().for_each(|document| collect_objects(document, &mut objects));
                if !objects.is_empty() {
                    return Ok(objects);
                }
                if let Ok([Value::Object(content)]) = <[Value; 1]>::try_from(documents) {
                    source.kind = kinds::recognise(&source.origin, syntax, &content)?;
                    source.content = content;
                }
                "it has none of NVSentinel's settings; give its TOML files or its ConfigMaps, and for Helm values \
                 the output of `helm template`"
                    .to_owned()
            }
        };
        source.complaint = is_named.then_some(complaint);
        self.0.push(source);
        Ok(Vec::new())
    }

    fn add_object(&mut self, object: &Value) -> Result<(), String> {
        let text = |pointer: &str| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let names = [text("/metadata/namespace"), text("/metadata/name")];
        let owner = format!("{} {}", text("/kind"), names.join("/").trim_start_matches('/'));
        if !OBJECTS.contains(&text("/kind")) {
            return Err(format!("{owner}: {:?} is not a kind that has data; write ConfigMap", text("/kind")));
        }
        for (key, value) in object["data"].as_object().into_iter().flatten() {
            let text = value.as_str().map_or_else(|| value.to_string(), |text| text.replace("\r\n", "\n"));
            self.add(format!("{owner} ({key})"), (owner.clone(), key.clone()), &text, false)?;
        }
        for container in object["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten() {
            let content = container_settings(container);
            if let kind @ Some(_) = kinds::recognise(&owner, Syntax::Container, &content)? {
                let (origin, place) = (owner.clone(), Default::default());
                self.0.push(Source { origin, kind, content, place, text: String::new(), complaint: None });
            }
        }
        Ok(())
    }

    pub fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Source> {
        self.0.iter().filter(move |source| source.kind == Some(kind))
    }

    pub fn has(&self, kind: &'static str) -> bool {
        self.of_kind(kind).next().is_some()
    }

    pub fn has_beside(&self, source: &Source, name: &str) -> bool {
        self.0.iter().any(|other| other.place.0 == source.place.0 && other.place.1 == name)
    }

    /// A template beside `user`, or else anywhere: that of a custom drain has a ConfigMap of its own.
    pub fn template(&self, user: &Source, name: &str) -> Result<Option<&str>, String> {
        let is_beside = self.has_beside(user, name);
        let mut found = self.0.iter().filter(|it| it.place.1 == name && (!is_beside || it.place.0 == user.place.0));
        let Some(first) = found.next() else { return Ok(None) };
        match found.find(|other| other.text != first.text) {
            Some(other) => Err(format!("{} and {} differ; give only one of them", first.origin, other.origin)),
            None => Ok(Some(&first.text)),
        }
    }

    /// Nothing is passed over in silence.
    pub fn account_for_the_rest(&self, draft: &Draft) -> Result<(), String> {
        let rest = self.0.iter().filter(|it| it.kind.is_none() && !draft.templates.contains(&it.place.1));
        let (mut notes, mut unread) = (draft.notes.borrow_mut(), Vec::new());
        for source in rest {
            match &source.complaint {
                Some(complaint) => return Err(format!("{}: {complaint}", source.origin)),
                None if source.place.0.ends_with("circuit-breaker") && source.text == "TRIPPED" => {
                    notes.push(format!("{}: the breaker has tripped, and Haulout's starts closed", source.origin));
                }
                None => unread.push(source.origin.as_str()),
            }
        }
        if !unread.is_empty() {
            notes.push(format!("not recognised, and so not carried over: {}", unread.join(", ")));
        }
        Ok(())
    }
}

fn collect_objects(document: &Value, objects: &mut Vec<Value>) {
    let kind = document["kind"].as_str().unwrap_or_default();
    // Most likely a ConfigMap whose kind is mistyped.
    let is_mistyped = document["apiVersion"] == "v1" && document["data"].is_object() && kind != "Secret";
    match document.as_array().or(document["items"].as_array()) {
        // The API server leaves the kind out of a typed list's items.
        Some(items) if kind == "ConfigMapList" => {
            let fields = items.iter().map(|item| [&item["metadata"], &item["data"]]);
            objects.extend(fields.map(|[a, b]| serde_json::json!({"kind": "ConfigMap", "metadata": a, "data": b})));
        }
        Some(items) => items.iter().for_each(|item| collect_objects(item, objects)),
        None if OBJECTS.contains(&kind) || is_mistyped => objects.push(document.clone()),
        None => {}
    }
}

fn container_settings(container: &Value) -> Map<String, Value> {
    let list = |field: &str| container[field].as_array().into_iter().flatten();
    let mut settings = Map::new();
    let mut words = list("command").chain(list("args")).filter_map(Value::as_str).peekable();
    while let Some(word) = words.find(|word| word.starts_with('-')) {
        let word = word.trim_start_matches('-');
        let (flag, value) = word.split_once('=').unwrap_or_else(|| {
            (word, words.next_if(|next| !next.starts_with('-') && !SWITCHES.contains(&word)).unwrap_or("true"))
        });
        settings.insert(format!("--{flag}"), value.into());
    }
    let env = list("env").filter_map(|it| Some((format!("env.{}", it["name"].as_str()?), it["value"].clone())));
    settings.extend(env.chain(container["name"].as_str().map(|name| (format!("name.{name}"), Value::Null))));
    settings
}
