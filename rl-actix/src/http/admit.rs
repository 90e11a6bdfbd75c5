//! The middleware's own spend: flood and the app-wide limiters.

use actix_web::{Error, HttpRequest};
use smallvec::SmallVec;

use super::{RateLimitError, tab::is_routed, visit::Visit};
use crate::{
    Caller,
    store::{Line, Status, Topic},
};

/// How far admission got without waiting for anything.
pub(super) enum Admission {
    Done(Result<(), RateLimitError>),
    /// It goes on in [`Visit::admit_later`].
    Later(Rest),
}

pub(super) enum Rest {
    /// The caller must be looked up, and then this many of the rule set's lines spent.
    Lookup(usize),
    /// The tab's lines from this one on need the store's answer, or a wait.
    Store(usize),
}

impl Visit {
    #[inline]
    pub(super) fn admit(&self, req: &HttpRequest, now: u64) -> Admission {
        let count = self.lines_due(req);
        if count == 0 {
            return Admission::Done(Ok(()));
        }
        match self.caller_now(req) {
            Some(Ok(caller)) => {
                let admission = self.charge(&caller, count, now);
                self.remember(caller);
                admission
            }
            Some(Err(error)) => Admission::Done(Err(error)),
            None => Admission::Later(Rest::Lookup(count)),
        }
    }

    pub(super) async fn admit_later(&self, req: &HttpRequest, mut rest: Rest) -> Result<(), Error> {
        let first = loop {
            match rest {
                Rest::Store(first) => break first,
                Rest::Lookup(count) => {
                    let caller = self.caller(req).await?;
                    match self.charge(&caller, count, self.store().0.clock.now()) {
                        Admission::Done(verdict) => return Ok(verdict?),
                        Admission::Later(next) => rest = next,
                    }
                }
            }
        };
        let mut lines: SmallVec<[Line; 3]> =
            self.tab.book.borrow_mut().lines.drain(first..).collect();
        self.decide(&mut lines).await;
        self.tab.book.borrow_mut().lines.extend_from_slice(&lines);
        Ok(self.verdict(first)?)
    }

    /// How many of the rule set's lines the request spends: none, flood alone, or all.
    #[inline]
    fn lines_due(&self, req: &HttpRequest) -> usize {
        let options = &self.rules.options;
        let path = req.match_info().as_str();
        if options.exclude.excludes(path) {
            return 0;
        }
        if options.flood.is_some() {
            self.check_flood_mounting(req);
        }
        if options.include.includes(path) && !options.skip_if.iter().any(|skip| skip(req)) {
            self.rules.prepared.len()
        } else {
            options.flood.is_some().into()
        }
    }

    #[inline]
    fn check_flood_mounting(&self, req: &HttpRequest) {
        let said = &self.rules.live.said;
        if self.layer > 0 && self.tab.book.borrow().lines.iter().any(Line::is_flood) {
            said.warn(Topic::FloodTwice, "two rule sets on one request each have a flood limit; keep it on the outer one only");
        } else if is_routed(req) {
            said.warn(
                Topic::FloodBehindRouting,
                "a flood limit is mounted on a scope or resource, so requests to other paths never spend it; wrap the `App` with it",
            );
        }
    }

    #[inline]
    fn charge(&self, caller: &Caller, count: usize, now: u64) -> Admission {
        let (rules, store) = (&*self.rules, self.store());
        let Some(key) = caller.key else {
            rules.reporter.report_no_caller(store, &rules.live, &rules.declared[..count]);
            return Admission::Done(Ok(()));
        };
        let mut borrowed = self.tab.book.borrow_mut();
        let book = &mut *borrowed;
        let first = book.lines.len();
        if caller.has_own_limits() {
            book.lines.extend_from_slice(&rules.declared[..count]);
            for line in &mut book.lines[first..] {
                self.bind(line, caller);
            }
            rules.live.prepare(&mut book.lines[first..]);
        } else {
            book.lines.extend_from_slice(&rules.prepared[..count]);
            book.lines[first..].iter_mut().for_each(|line| self.address_to(line, key));
        }
        book.as_planned =
            self.layer == 0 && count == rules.prepared.len() && !caller.has_own_limits();
        let lines = &mut book.lines[first..];
        store.decide_now(lines, now);
        let arrival = book.layers[usize::from(self.layer)].arrival;
        let later = lines.iter().any(|line| line.status == Status::Pending)
            || store.worth_waiting(lines, arrival).is_some();
        drop(borrowed);
        if later {
            Admission::Later(Rest::Store(first))
        } else {
            Admission::Done(self.verdict(first))
        }
    }

    #[inline]
    fn verdict(&self, first: usize) -> Result<(), RateLimitError> {
        let verdict = self.conclude(&self.tab.book.borrow().lines[first..]);
        verdict.inspect_err(|_| self.note_refusal())
    }

    /// Earlier spends are now to be refunded.
    pub(super) fn note_refusal(&self) {
        let mut book = self.tab.book.borrow_mut();
        (book.refused, book.as_planned) = (true, false);
    }
}
