//! The path patterns of `include` and `exclude`.
//!
//! They are matched against the path that the router matches. A `NormalizePath` inside the
//! middleware may still merge slashes, or add or trim the last one, so the two lists lean opposite
//! ways: a path is included if any such spelling matches, and excluded only if it matches as it is.

use std::borrow::Cow;

use crate::ConfigError;

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug)]
enum Pattern {
    /// `/login`
    Exact(Box<str>),
    /// `/api/*`, held as `/api`: that path and all below it.
    Tree(Box<str>),
    /// `/api*`, held as `/api`.
    Prefix(Box<str>),
}

impl Patterns {
    pub(crate) fn new(
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        let patterns = patterns.into_iter().map(|pattern| Pattern::new(pattern.as_ref()));
        patterns.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    #[inline]
    pub(crate) fn excludes(&self, path: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(path))
    }

    /// An empty list includes every path.
    #[inline]
    pub(crate) fn includes(&self, path: &str) -> bool {
        self.0.is_empty() || {
            let path = merge_slashes(path);
            self.0.iter().any(|pattern| match pattern {
                Pattern::Exact(exact) => exact.trim_end_matches('/') == path.trim_end_matches('/'),
                _ => pattern.matches(&path),
            })
        }
    }
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = ConfigError;

    fn try_from(patterns: Vec<String>) -> Result<Self, ConfigError> {
        Self::new(patterns)
    }
}

impl Pattern {
    fn new(written: &str) -> Result<Self, ConfigError> {
        let stem = written.strip_suffix('*').unwrap_or(written);
        if let Some(flaw) = flaw(written, stem) {
            return Err(ConfigError::new(format!(
                "the path pattern {written:?} can never match: {flaw}"
            )));
        }
        Ok(match stem.strip_suffix('/') {
            _ if stem == written => Self::Exact(stem.into()),
            Some(root) => Self::Tree(root.into()),
            None => Self::Prefix(stem.into()),
        })
    }

    #[inline]
    fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(exact) => **exact == *path,
            Self::Tree(root) => path
                .strip_prefix(&**root)
                .is_some_and(|below| below.is_empty() || below.starts_with('/')),
            Self::Prefix(prefix) => path.starts_with(&**prefix),
        }
    }
}

fn flaw(written: &str, stem: &str) -> Option<&'static str> {
    // The router decodes every escape but those of `%`, `/` and `+`.
    let is_decoded = |after_percent: &str| {
        let escape = after_percent
            .get(..2)
            .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        escape
            .and_then(|digits| u8::from_str_radix(digits, 16).ok())
            .is_some_and(|byte| !b"%/+".contains(&byte))
    };
    Some(if !stem.starts_with('/') && written != "*" {
        r#"start it with "/""#
    } else if written.trim_end() != written {
        "remove the white space at its end"
    } else if stem.contains('*') {
        r#"a "*" may only come last, as in "/api/*""#
    } else if stem.contains(['{', '}']) {
        r#"it is not a route template; end it with "*" where the parameter starts"#
    } else if stem.contains(['?', '#']) {
        "only the path is matched, so leave out the query or fragment"
    } else if stem.contains("//") {
        r#"write "/" for "//""#
    } else if stem.split('%').skip(1).any(is_decoded) {
        "paths are matched after decoding, so write the character and not its percent escape"
    } else {
        return None;
    })
}

fn merge_slashes(path: &str) -> Cow<'_, str> {
    if !path.contains("//") {
        return path.into();
    }
    let mut merged = String::with_capacity(path.len());
    for letter in path.chars() {
        if letter != '/' || !merged.ends_with('/') {
            merged.push(letter);
        }
    }
    merged.into()
}
