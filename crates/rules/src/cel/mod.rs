//! CEL with the standard macros and the string extensions.

mod fields;
mod lookup;
mod meter;
mod prepare;
mod variables;

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, IdedExpr, Value};

pub use self::lookup::{LOOKUP, Lookups, Reference};
use self::meter::{Meter, Patterns};
pub use self::variables::Subject;
use crate::{brief, on_parser_stack};

const MAX_BYTES: usize = 8192;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(false);
    env.add_extension(cel::extensions::strings).expect("the string extensions do not clash with the standard library");
    Arc::new(env)
});

/// A compiled expression. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Expression {
    tree: Arc<IdedExpr>,
    patterns: Arc<Patterns>,
    is_volatile: bool,
}

impl Expression {
    /// Refuses an unknown function, and any variable but `variables`.
    pub fn compile(text: &str, variables: &[&str]) -> Result<Self, String> {
        Self::build(text, variables, None)
    }

    /// Also refuses a field that `subject` does not have.
    pub fn about(subject: Subject, text: &str) -> Result<Self, String> {
        Self::build(text, &[subject.variable()], Some(subject))
    }

    fn build(text: &str, variables: &[&str], subject: Option<Subject>) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("the expression is empty; write one, such as true".to_owned());
        }
        if text.len() > MAX_BYTES {
            return Err(format!("the expression has {} bytes, and the limit is {MAX_BYTES}; split it up", text.len()));
        }
        on_parser_stack(|| {
            let parser = ENV.parser().max_recursion_depth(prepare::MAX_DEPTH).error_recovery_limit(1);
            let mut tree = parser.parse(text).map_err(|errors| match errors.errors.first() {
                _ if errors.errors.iter().any(|error| format!("{error:?}").contains("Recursion limit")) => {
                    prepare::too_deep()
                }
                Some(error) => {
                    let (line, column) = error.pos;
                    format!("line {line}, column {column}: {}; correct the expression", brief(&error.msg))
                }
                None => "this is not CEL; correct the expression".to_owned(),
            })?;
            let mut as_written = tree.clone();
            let patterns = prepare::prepare(&mut tree, variables)?;
            subject.map_or(Ok(()), |it| fields::check(&mut as_written, it.variable(), &it.sample()))?;
            let is_volatile = ["now", LOOKUP].iter().any(|name| prepare::mentions(&mut tree, name));
            Ok(Self { tree: Arc::new(tree), patterns: Arc::new(patterns), is_volatile })
        })
    }

    /// An error if the expression fails, does too much work, or gives anything but a boolean.
    pub fn holds(&self, scope: &mut Scope) -> Result<bool, String> {
        match self.evaluate(scope)? {
            Value::Bool(answer) => Ok(answer),
            other => Err(format!("the result is of type {}, not true or false; add a comparison", other.type_of())),
        }
    }

    /// Like [`holds`](Self::holds), for a string.
    pub fn text(&self, scope: &mut Scope) -> Result<String, String> {
        match self.evaluate(scope)? {
            Value::String(text) => Ok(Arc::unwrap_or_clone(text)),
            other => Err(format!("the result is of type {}, not a string", other.type_of())),
        }
    }

    /// Like [`holds`](Self::holds), for a whole number that is not negative.
    pub fn count(&self, scope: &mut Scope) -> Result<u64, String> {
        match self.evaluate(scope)? {
            Value::UInt(count) => Ok(count),
            Value::Int(count) => count.try_into().map_err(|_| format!("the result is {count}, which is no count")),
            other => Err(format!("the result is of type {}, not a whole number; use int()", other.type_of())),
        }
    }

    /// Whether it uses `now` or `lookup`, so that its answer may change although its subject has not.
    pub fn is_volatile(&self) -> bool {
        self.is_volatile
    }

    fn evaluate(&self, scope: &mut Scope) -> Result<Value, String> {
        scope.meter.start(&self.patterns);
        let result = scope.context.resolve(&self.tree);
        // `||` and `exists` can swallow the meter's error.
        if scope.meter.is_spent() {
            return Err("the expression does too much work; use fewer loops or shorter values".to_owned());
        }
        result.map_err(brief)
    }
}

/// The variables of an evaluation. One scope serves any number of expressions.
pub struct Scope {
    context: Context<'static, 'static>,
    meter: Arc<Meter>,
}

impl Default for Scope {
    fn default() -> Self {
        let mut context = Context::with_env(ENV.clone());
        let meter = Meter::install(&mut context);
        Self { context, meter }
    }
}
