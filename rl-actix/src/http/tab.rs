//! What one request has spent, shared by its rule sets, its route and its handler.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use actix_web::{
    HttpMessage, HttpRequest,
    dev::{Extensions, ServiceRequest},
};
use parking_lot::Mutex;

use super::rules::Rules;
use crate::{Caller, ClientAddress, Store, StoreError, store::Line};

/// Where reservations leave their lines as they settle, from whatever thread.
pub(super) type Settled = Arc<Mutex<Vec<Line>>>;

#[derive(Default)]
pub(super) struct Tab {
    /// Never borrowed across an await, or while code that can reach the request runs.
    pub(super) book: RefCell<Book>,
    /// What a custom key last resolved.
    pub(super) address: Cell<Option<ClientAddress>>,
}

#[derive(Default)]
pub(super) struct Book {
    /// The rule sets that the request has entered, outermost first.
    pub(super) layers: Vec<Layer>,
    pub(super) lines: Vec<Line>,
    /// Made by the request's first reservation.
    pub(super) settled: Option<Settled>,
    pub(super) failures: Vec<(Store, StoreError)>,
    /// There is no middleware, so the route writes the fields.
    pub(super) from_app_data: bool,
    /// The answer has yet to be given. A `Meter` can outlive it, in a stream or a websocket.
    pub(super) open: bool,
    /// The lines are the outermost rule set's prepared ones, all admitted.
    pub(super) as_planned: bool,
    /// A rule set or an attribute refused the request.
    pub(super) refused: bool,
    pub(super) admitted_by_route: bool,
}

pub(super) struct Layer {
    pub(super) rules: Rc<Rules>,
    /// `None` until something needs it.
    pub(super) caller: Option<Caller>,
    /// On the clock of this layer's store.
    pub(super) arrival: u64,
}

impl Tab {
    #[inline]
    pub(super) fn of(req: &HttpRequest) -> Option<Rc<Self>> {
        req.app_data::<Rc<Self>>().cloned().or_else(|| req.extensions().get().cloned())
    }

    /// Works wherever a request is, at the price of a few allocations.
    pub(super) fn attach_new(req: &HttpRequest) -> Rc<Self> {
        let tab = Rc::<Self>::default();
        req.extensions_mut().insert(tab.clone());
        tab
    }

    #[inline]
    fn clear(&self) {
        self.address.set(None);
        let book = &mut *self.book.borrow_mut();
        book.layers.clear();
        book.lines.clear();
        book.settled = None;
        book.failures.clear();
        (book.as_planned, book.refused, book.admitted_by_route) = (false, false, false);
    }
}

impl Book {
    /// The outermost layer on `store`: the request keeps its settings and its arrival time.
    #[inline]
    pub(super) fn first_on(&self, store: &Store) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.rules.options.store.is(store))
    }

    /// Takes in what has settled so far. It comes before each later reading, which is newer.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        if let Some(settled) = self.settled.clone() {
            settled.lock().drain(..).for_each(|line| self.refresh(&line));
        }
    }

    /// Brings every line for the same bucket up to date with `latest`.
    pub(super) fn refresh(&mut self, latest: &Line) {
        let store_of = |line: &Line| &self.layers[usize::from(line.layer)].rules.options.store;
        for line in &mut self.lines {
            if line.same_bucket(latest)
                && line.local == latest.local
                && store_of(line).is(store_of(latest))
            {
                line.reading.used = latest.reading.used;
                line.reading.reset_after = latest.reading.reset_after;
            }
        }
    }
}

/// One worker's tabs. They ride on requests as app data and are used again, so attaching one
/// allocates nothing.
#[derive(Default)]
pub(super) struct Pool {
    slots: RefCell<Vec<(Rc<Extensions>, Rc<Tab>)>>,
    cursor: Cell<usize>,
}

impl Pool {
    const MAX_SLOTS: usize = 1_024;
    /// How many slots are tried before a new one is made.
    const PROBES: usize = 4;

    #[inline]
    pub(super) fn attach(&self, req: &mut ServiceRequest) -> Rc<Tab> {
        // On a resource an outer layer may hold a clone of the request, and then adding app data
        // panics.
        if is_routed(req.request()) {
            return Tab::attach_new(req.request());
        }
        let mut slots = self.slots.borrow_mut();
        for _ in 0..Self::PROBES.min(slots.len()) {
            let (data, tab) = &slots[self.cursor.get()];
            if Rc::strong_count(data) == 1 && Rc::strong_count(tab) == 2 {
                tab.clear();
                req.add_data_container(data.clone());
                return tab.clone();
            }
            self.cursor.set((self.cursor.get() + 1) % slots.len());
        }
        let tab = Rc::<Tab>::default();
        let mut data = Extensions::new();
        data.insert(tab.clone());
        let data = Rc::new(data);
        req.add_data_container(data.clone());
        if slots.len() < Self::MAX_SLOTS {
            slots.push((data, tab.clone()));
        }
        tab
    }
}

/// The router has already matched some of the path.
#[inline]
pub(super) fn is_routed(req: &HttpRequest) -> bool {
    let path = req.match_info();
    path.unprocessed().len() < path.as_str().len()
}
