//! What happens once the answer's status is known: refunds, then the fields.

use actix_web::{Error, HttpRequest, dev::ServiceResponse, http::StatusCode};
use smallvec::SmallVec;

use super::{fields::Fields, visit::Visit};
use crate::{
    StoreError,
    store::{Line, Origin},
};

/// Which of a layer's lines get their tokens back.
#[derive(Clone, Copy)]
pub(super) enum Refund {
    /// For a websocket.
    All,
    /// For a refusal further in.
    AllButFlood,
    AppWide,
}

impl Refund {
    pub(super) fn covers(self, line: &Line) -> bool {
        match self {
            Self::All => true,
            Self::AllButFlood => !line.is_flood(),
            Self::AppWide => line.origin == Origin::App,
        }
    }
}

pub(super) type Answer<B> = Result<ServiceResponse<B>, Error>;

#[inline]
fn status_of<B>(answer: &Answer<B>) -> StatusCode {
    match answer {
        Ok(response) => response.status(),
        Err(error) => error.as_response_error().status_code(),
    }
}

impl Visit {
    pub(super) async fn finish<B>(&self, mut answer: Answer<B>) -> Answer<B> {
        if let Some(refund) = self.refund_due(&answer) {
            // The tokens of a refund that fails come back with time, and the store has logged it.
            let _ = self.refund(|line| line.layer == self.layer && refund.covers(line)).await;
        }
        self.state(&mut answer);
        answer
    }

    /// `None` if the answer can go out with no store call.
    #[inline]
    pub(super) fn refund_due<B>(&self, answer: &Answer<B>) -> Option<Refund> {
        let (options, status) = (&self.rules.options, status_of(answer));
        let book = self.tab.book.borrow();
        let unadmitted = || match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED => {
                true
            }
            StatusCode::NOT_FOUND => {
                answer.as_ref().is_ok_and(|response| is_unrouted(response.request()))
            }
            _ => false,
        };
        let refund = if status == StatusCode::SWITCHING_PROTOCOLS {
            Refund::All
        } else if book.refused {
            Refund::AllButFlood
        } else if (options.admitted_only && !book.admitted_by_route && unadmitted())
            || options.refund_if.iter().any(|refund| refund(status))
        {
            Refund::AppWide
        } else {
            return None;
        };
        let due =
            |line: &Line| line.layer == self.layer && line.holds_tokens() && refund.covers(line);
        book.lines.iter().any(due).then_some(refund)
    }

    /// Returns the tokens of the tab's lines that `pick` chooses. They must be on this visit's store.
    pub(super) async fn refund(&self, pick: impl Fn(&Line) -> bool) -> Result<(), StoreError> {
        let mut refunds = SmallVec::<[Line; 3]>::new();
        for line in &mut self.tab.book.borrow_mut().lines {
            if line.holds_tokens() && pick(line) {
                let mut refund = line.hand_over();
                refund.ask_refund();
                refunds.push(refund);
            }
        }
        let failure = self.decide(&mut refunds).await;
        let mut book = self.tab.book.borrow_mut();
        refunds.iter().for_each(|refund| book.refresh(refund));
        failure.filter(|_| refunds.iter().any(Line::fails_closed)).map_or(Ok(()), Err)
    }

    /// The outermost rule set writes the fields for all.
    #[inline]
    pub(super) fn state<B>(&self, answer: &mut Answer<B>) {
        if self.layer > 0 {
            return;
        }
        let book = &mut *self.tab.book.borrow_mut();
        book.open = false;
        if book.lines.is_empty() || status_of(answer) == StatusCode::SWITCHING_PROTOCOLS {
            return;
        }
        book.catch_up();
        let legacy = book.layers.iter().any(|layer| layer.rules.options.legacy_headers);
        let planned = self.rules.policy.as_ref().filter(|_| book.as_planned);
        let Some(fields) = Fields::new(&book.lines, planned, legacy) else { return };
        match answer {
            Ok(response) => fields.write(response.headers_mut(), &self.rules.live),
            Err(error) => {
                let live = self.rules.live.clone();
                error.add_response_mapper(move |mut response| {
                    fields.clone().write(response.headers_mut(), &live);
                    response
                });
            }
        }
    }
}

/// No resource took the request, as against a handler's own 404.
fn is_unrouted(req: &HttpRequest) -> bool {
    !req.match_info().unprocessed().is_empty() || req.match_pattern().is_none()
}
