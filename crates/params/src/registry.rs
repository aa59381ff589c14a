//! The parameters as data, for whatever treats them all alike.

use crate::{Params, REGISTRY};

pub struct Parameter {
    pub name: &'static str,
    /// Open MPI's other names for it.
    pub aliases: &'static [&'static str],
    pub(crate) documentation: &'static str,
    /// What a value must be, to follow "expected".
    pub allowed: &'static str,
    pub get: fn(&Params) -> String,
    /// Gives `None`, and changes nothing, if the text is not an allowed value.
    pub set: fn(&mut Params, &str) -> Option<()>,
}

impl Parameter {
    /// The place in [`REGISTRY`] of the parameter with this name or alias.
    pub fn position(name: &str) -> Option<usize> {
        REGISTRY.iter().position(|parameter| parameter.names().any(|known| known.eq_ignore_ascii_case(name)))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.aliases.iter().copied())
    }

    pub fn meaning(&self) -> &'static str {
        self.documentation.trim()
    }

    /// The environment variable that sets it.
    pub fn variable(&self) -> String {
        format!("FERRY_{}", self.name.to_uppercase())
    }
}

macro_rules! parameters {
    ($($(#[doc = $meaning:literal])+ $name:ident: $type:ty = $default:expr $(, also $($alias:literal),+)?;)+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Params {
            $($(#[doc = $meaning])+ pub $name: $type,)+
        }

        impl Default for Params {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        pub static REGISTRY: &[Parameter] = &[$(Parameter {
            name: stringify!($name),
            aliases: &[$($($alias),+)?],
            documentation: concat!($($meaning),+),
            allowed: <$type as Value>::ALLOWED,
            get: |params| Value::show(&params.$name),
            set: |params, text| Value::parse(text).map(|value| params.$name = value),
        },)+];
    };
}
pub(crate) use parameters;
