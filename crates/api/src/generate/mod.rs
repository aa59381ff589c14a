//! The text that is made from the table.

pub mod bodies;
mod entries;
pub mod exports;
pub mod fortran;
pub mod header;
pub mod mpif;
pub mod values;

/// `lock_type` becomes `LockType`.
pub(crate) fn camel(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// Puts each part in the place of its line, `@NAME@`.
fn fill(template: &str, parts: &[(&str, String)]) -> String {
    parts.iter().fold(template.into(), |text, (name, part)| text.replace(&format!("@{name}@\n"), part))
}

/// Concatenates what `text` makes of each item.
fn each<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect()
}

/// The same, with commas between.
fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}
