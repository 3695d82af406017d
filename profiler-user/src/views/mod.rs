//! Profiles as people see them. A view sees only a `Profile` (`annotate` also instructions), so it works alike live,
//! saved and imported.

pub mod annotate;
pub mod browser;
pub mod counts;
pub mod diff;
pub mod flame;
pub mod html;
pub mod page;
mod rows;
pub mod summary;
pub mod units;

/// A name as the text of an HTML or SVG element.
fn escape_markup(text: &str) -> String {
    crate::profile::analysis::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// JSON that cannot end the script element, or the CDATA section, that it stands in.
fn embedded_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c").replace('>', "\\u003e"))
}

/// Modules as one script, in which they need no imports or exports.
fn joined_scripts(modules: &[&str]) -> String {
    let imports = regex::Regex::new(r"(?m)^(import [^;]*;|export )").expect("it is a valid expression");
    imports.replace_all(&modules.join("\n"), "").into_owned()
}
