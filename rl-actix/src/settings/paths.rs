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

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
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
                Pattern::Exact(exact) if !path.is_empty() => {
                    exact.trim_end_matches('/') == path.trim_end_matches('/')
                }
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

#[cfg(test)]
mod tests {
    use super::Patterns;

    #[test]
    fn each_kind_of_pattern_matches_its_paths_in_both_lists() {
        let rows: [(_, &[_], &[_]); 8] = [
            ("/login", &["/login"], &["/log", "/logins", "/login/x", "/Login", "/"]),
            ("/", &["/"], &["/x", ""]),
            ("/api/*", &["/api", "/api/", "/api/x/y", "/api//x"], &["/apix", "/ap", "/x/api"]),
            ("/api*", &["/api", "/apix", "/api/x"], &["/ap", "/x/api"]),
            ("/*", &["/", "/x", ""], &["*"]),
            ("*", &["/", "/x", "*"], &[]),
            ("/café au/*", &["/café au/é"], &["/cafe au", "/café aué"]),
            ("/a%2Fb%25%2B100%", &["/a%2Fb%25%2B100%"], &["/a/b%+100%"]),
        ];
        for (pattern, inside, outside) in rows {
            let patterns = Patterns::new(["/other", pattern]).unwrap();
            for path in inside.iter().chain(outside) {
                let found = [patterns.includes(path), patterns.excludes(path)];
                assert_eq!(found, [inside.contains(path); 2], "{pattern} on {path}");
            }
        }
    }

    #[test]
    fn a_path_that_may_yet_be_normalised_is_included_and_not_excluded() {
        let rows = [
            ("/login", "//login"),
            ("/login", "/login//"),
            ("/docs/", "/docs"),
            ("/", "//"),
            ("/a/b/*", "//a///b/c"),
            ("/a/b*", "/a//bc"),
        ];
        for (pattern, path) in rows {
            let patterns = Patterns::new([pattern]).unwrap();
            assert!(patterns.includes(path) && !patterns.excludes(path), "{pattern} on {path}");
        }
    }

    #[test]
    fn an_empty_list_includes_all_and_excludes_nothing() {
        assert!(Patterns::default().includes("/x") && !Patterns::default().excludes("/x"));
    }

    #[test]
    fn a_pattern_that_can_never_match_is_refused_with_its_cure() {
        let rows = [
            ("", "start it with"),
            ("api/*", "start it with"),
            ("*.css", "start it with"),
            ("https://example.com/", "start it with"),
            ("/api ", "white space"),
            ("/api/*\n", "white space"),
            ("/*/edit", "only come last"),
            ("/api/**", "only come last"),
            ("/users/{id}", "route template"),
            ("/search?q=*", "leave out the query"),
            ("/page#top", "leave out the query"),
            ("/api//*", r#"for "//""#),
            ("/a%20b", "percent escape"),
            ("/%é/%6c", "percent escape"),
        ];
        for (pattern, cure) in rows {
            let error = Patterns::new(["/fine", pattern]).unwrap_err().to_string();
            assert!(error.contains(&format!("{pattern:?}")) && error.contains(cure), "{error}");
        }
    }
}
