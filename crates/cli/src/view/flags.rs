//! The flags that chose the cluster, for every command that is offered. A pasted command without them would act on
//! whichever cluster is kubectl's default.

use clap::Subcommand;

use crate::view::FleetView;

/// What ends a command of each program. Each is empty, or begins with a space.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    kubectl: String,
    haulout: String,
}

/// `word` for a shell. A name in a record or a kubeconfig could be anything.
pub(super) fn quote(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

impl Flags {
    pub fn new(kubeconfig: Option<&str>, context: Option<&str>, namespace: Option<&str>) -> Self {
        let flag = |name: &str, value: Option<&str>| match value {
            Some(value) if value.starts_with('-') => format!(" {name}={}", quote(value)),
            Some(value) => format!(" {name} {}", quote(value)),
            None => String::new(),
        };
        let kubectl = flag("--kubeconfig", kubeconfig) + &flag("--context", context);
        // The namespace is the operator's. kubectl would take it for that of the pod which it is to delete.
        Self { haulout: format!("{kubectl}{}", flag("-n", namespace)), kubectl }
    }

    /// One command with the flags that it takes.
    pub fn on_command(&self, line: &str) -> String {
        let mut words = line.split(' ');
        let flags = match (words.next(), words.next()) {
            (Some("kubectl"), Some(verb)) if verb != "config" => self.kubectl.as_str(),
            (Some("haulout"), Some(verb)) if crate::Command::has_subcommand(verb) => self.haulout.as_str(),
            _ => "",
        };
        // One message may quote another.
        format!("{}{flags}", line.strip_suffix(flags).unwrap_or(line))
    }

    /// Adds them to each command that `text` has between backticks.
    pub fn add_to(&self, text: &mut String) {
        let Some((quoting, end)) = text.rsplit_once('`').filter(|_| !self.haulout.is_empty()) else { return };
        let Some((start, quoted)) = quoting.split_once('`') else { return };
        // Backticks are not paired, because a monitor's message may have brought a stray one.
        let pipeline = |part: &str| part.split(" | ").map(|it| self.on_command(it)).collect::<Vec<_>>().join(" | ");
        *text = format!("{start}`{}`{end}", quoted.split('`').map(pipeline).collect::<Vec<_>>().join("`"));
    }

    /// The message of `error` and its causes, with them.
    pub fn on_error(&self, error: &anyhow::Error) -> String {
        let mut message = format!("{error:#}");
        self.add_to(&mut message);
        message
    }

    pub fn add_to_view(&self, view: &mut FleetView) {
        let mut texts: Vec<_> = view.warnings.iter_mut().collect();
        texts.extend(view.pools.iter_mut().flat_map(|pool| &mut pool.out).map(|it| &mut it.message));
        texts.extend(view.incidents.iter_mut().map(|it| &mut it.message));
        texts.extend(view.parked.iter_mut().map(|it| &mut it.message));
        for rollout in &mut view.rollouts {
            texts.extend(rollout.ahead.iter_mut().map(|it| &mut it.message).chain(&mut rollout.problem));
            texts.extend(&mut rollout.outdated);
        }
        for node in &mut view.nodes {
            node.commands.iter_mut().for_each(|command| command.line = self.on_command(&command.line));
            texts.extend(node.claims.iter_mut().map(|claim| &mut claim.message));
            texts.extend(node.notes.iter_mut().chain(node.blind.values_mut()).chain([&mut node.summary]));
        }
        texts.into_iter().for_each(|text| self.add_to(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn show_09_a_quoted_command_gets_the_flags_that_it_takes_once() {
        let flags = Flags::new(None, Some("prod"), Some("ops"));
        let cases = [
            ("use `haulout resume gpu-1`.", "use `haulout resume gpu-1 --context prod -n ops`."),
            ("`kubectl -n ml delete pod a`", "`kubectl -n ml delete pod a --context prod`"),
            ("`haulout crds | kubectl apply -f -`", "`haulout crds | kubectl apply -f - --context prod`"),
            ("it`s hot; `kubectl uncordon a`", "it`s hot; `kubectl uncordon a --context prod`"),
        ];
        let unchanged = ["kubectl get nodes", "`kubectl get", "`kubectl` or `ls -l`", "`kubectl config get-contexts`"];
        for (text, expected) in cases.into_iter().chain(unchanged.map(|text| (text, text))) {
            let mut text = text.to_owned();
            for _ in 0..2 {
                flags.add_to(&mut text);
                assert_eq!(text, expected);
            }
        }
    }

    #[test]
    fn show_09_a_shell_reads_each_flag_as_it_was_given() {
        let (file, context) = ("/my files/it's", "-$(echo x) `echo y`; \"z\"");
        let line = Flags::new(Some(file), Some(context), None).on_command("kubectl version");
        let script = format!(r"kubectl() {{ printf '%s\n' {}; }}; {line}", r#""$@""#);
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(
            String::from_utf8(output.stdout).unwrap(),
            format!("version\n--kubeconfig\n{file}\n--context={context}\n")
        );
    }
}
