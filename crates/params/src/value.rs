//! The types that a parameter can have, and how each is written.

pub trait Value: Sized {
    /// What a value must be, to follow "expected".
    const ALLOWED: &str;

    fn parse(text: &str) -> Option<Self>;

    /// Text that parses back to this value.
    fn show(&self) -> String;
}

/// Declares enums whose values are written as words.
macro_rules! choices {
    ($(#[$doc:meta] $name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)+ })+) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $first, $($variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[Self::$first, $(Self::$variant),+];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad([$first_word, $($word),+][*self as usize])
            }
        }

        impl Value for $name {
            const ALLOWED: &str = concat!("one of ", $first_word $(, ", ", $word)+);

            fn parse(text: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|choice| choice.show() == text.to_lowercase())
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )+};
}

choices! {
    /// A family of collective algorithms.
    AlgorithmFamily { Auto = "auto", Direct = "direct", Tree = "tree", Pipeline = "pipeline" }
    /// What the order in which a reduction combines its operands depends on.
    ReductionOrder { Placement = "placement", Ranks = "ranks" }
    /// One of MPI's predefined error handlers.
    InitialHandler { Fatal = "mpi_errors_are_fatal", Abort = "mpi_errors_abort", Return = "mpi_errors_return" }
    /// An answer that Ferry finds for itself unless it is given.
    Answer { Auto = "auto", Yes = "yes", No = "no" }
    /// What `--check` looks for.
    CheckKind {
        Arguments = "arguments", Buffering = "buffering", Collectives = "collectives", Epochs = "epochs", Freed = "freed",
        Leftovers = "leftovers", Modified = "modified", Overlap = "overlap", Overrun = "overrun", Types = "types"
    }
    /// When a rank waits for a debugger.
    DebuggerWait { Never = "never", Start = "start", Error = "error" }
    /// How a program comes to load Ferry.
    Redirection { Auto = "auto", Audit = "audit", None = "none" }
    /// How standard output is buffered, by Open MPI's numbers.
    Buffering { Default = "-1", None = "0", Lines = "1", Full = "2" }
}

/// The transports that a job may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransportChoice {
    pub shm: bool,
    pub tcp: bool,
    pub ofi: bool,
    pub ucx: bool,
}

impl TransportChoice {
    pub(crate) const NONE: Self = Self { shm: false, tcp: false, ofi: false, ucx: false };
}

impl Default for TransportChoice {
    fn default() -> Self {
        Self { shm: true, tcp: true, ofi: true, ucx: true }
    }
}

impl Value for TransportChoice {
    const ALLOWED: &str = "a list of self, shm (or sm, vader), tcp, ofi and ucx; with a leading ^, the ones to avoid";

    fn parse(text: &str) -> Option<Self> {
        let avoid = text.is_empty() || text.starts_with('^');
        let mut allowed = Self { shm: avoid, tcp: avoid, ofi: avoid, ucx: avoid };
        let names = <Vec<String>>::parse(text.trim_start_matches('^'))?;
        for name in &names {
            match name.as_str() {
                "shm" | "sm" | "vader" => allowed.shm = !avoid,
                "tcp" => allowed.tcp = !avoid,
                "ofi" => allowed.ofi = !avoid,
                "ucx" => allowed.ucx = !avoid,
                // Asking for one of Open MPI's other drivers asks for its hardware; avoiding one avoids only its bugs.
                "openib" | "uct" | "usnic" | "ugni" | "portals4" => {
                    (allowed.ofi, allowed.ucx) = (allowed.ofi | !avoid, allowed.ucx | !avoid)
                }
                "smcuda" => allowed.shm |= !avoid,
                "self" => {}
                _ => return None,
            }
        }
        // A list that avoids the hardware's drivers as well as these two is meant to leave no BTL at all.
        let avoids_hardware = avoid && names.iter().any(|name| name == "openib" || name == "uct");
        Some(if avoids_hardware && !allowed.shm && !allowed.tcp { Self::NONE } else { allowed })
    }

    fn show(&self) -> String {
        let all = [("self", true), ("shm", self.shm), ("tcp", self.tcp), ("ofi", self.ofi), ("ucx", self.ucx)];
        all.iter().filter_map(|&(name, allowed)| allowed.then_some(name)).collect::<Vec<_>>().join(",")
    }
}

impl Value for Vec<String> {
    const ALLOWED: &str = "a list with commas";

    fn parse(text: &str) -> Option<Self> {
        Some(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
    }

    fn show(&self) -> String {
        self.join(",")
    }
}

impl Value for Vec<CheckKind> {
    const ALLOWED: &str = "all, or a list of arguments, buffering, collectives, epochs, freed, leftovers, modified, overlap, overrun and types";

    fn parse(text: &str) -> Option<Self> {
        match text.eq_ignore_ascii_case("all") {
            true => Some(CheckKind::ALL.into()),
            false => <Vec<String>>::parse(text)?.iter().map(|word| CheckKind::parse(word)).collect(),
        }
    }

    fn show(&self) -> String {
        Vec::from_iter(self.iter().map(CheckKind::show)).join(",")
    }
}

/// For the types that are shown as they are displayed.
macro_rules! plain {
    ($($type:ty: $allowed:literal => $parse:expr;)+) => {$(
        impl Value for $type {
            const ALLOWED: &str = $allowed;

            fn parse(text: &str) -> Option<Self> {
                $parse(text)
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )+};
}

plain! {
    bool: "true or false (or 1, 0, yes, no)" => switch;
    usize: "a whole number, which may end in K, M or G" => size;
    u16: "a whole number up to 65535" => standard;
    u32: "a whole number" => standard;
    String: "text" => standard;
}

fn standard<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "t" | "true" | "y" | "yes" | "on" | "enabled" => Some(true),
        "0" | "f" | "false" | "n" | "no" | "off" | "disabled" => Some(false),
        _ => None,
    }
}

fn size(text: &str) -> Option<usize> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_lowercase().as_str() {
        "" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Params, REGISTRY};

    #[test]
    fn every_default_parses_back() {
        let mut params = Params::default();
        for parameter in REGISTRY {
            let text = (parameter.get)(&params);
            assert_eq!((parameter.set)(&mut params, &text), Some(()), "{}", parameter.name);
        }
        assert_eq!(params, Params::default());
    }

    #[test]
    fn transports_follow_open_mpis_syntax() {
        let shown = |text| TransportChoice::parse(text).map(|transports| transports.show());
        assert_eq!(shown("tcp, self").unwrap(), "self,tcp");
        assert_eq!(shown("^openib,tcp").unwrap(), "self,shm,ofi,ucx");
        assert_eq!(shown("openib,vader").unwrap(), "self,shm,ofi,ucx");
        assert_eq!(shown("tcp,^ofi"), None);
    }

    #[test]
    fn sizes_take_units_and_refuse_overflow() {
        assert_eq!(<usize as Value>::parse("64 KiB"), Some(65536));
        for bad in ["", "-1", "1.5M", "99999999999999G"] {
            assert_eq!(<usize as Value>::parse(bad), None, "{bad}");
        }
    }
}
