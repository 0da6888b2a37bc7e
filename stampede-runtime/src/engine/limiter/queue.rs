//! Who waits under one limit in this process, and who is served next. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::redis::{PermitGrant, PermitRequest};

/// How a load asks to start.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Want {
    pub needs: Needs,
    /// Otherwise it is turned away unless a permit is free.
    pub waits: bool,
    /// It can be given an error, and so does not wait out a pause.
    pub is_refusable: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Needs {
    NewPermit,
    /// A lent permit will do.
    AnyPermit,
    /// It has a permit, and needs only a turn of the rate.
    Turn,
}

/// `T` is how to reach one who waits. Each has a number, in the order of arrival.
pub(super) struct Queue<T> {
    pub next_number: u64,
    starts: BTreeMap<u64, (Want, T)>,
    /// Those of `starts` that may borrow, those that have a permit, and those that do not wait.
    borrowers: BTreeSet<u64>,
    turns: BTreeSet<u64>,
    tries: BTreeSet<u64>,
    /// Bodies that want their lent permits back.
    resumes: BTreeMap<u64, T>,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            next_number: 0,
            starts: BTreeMap::new(),
            borrowers: BTreeSet::new(),
            turns: BTreeSet::new(),
            tries: BTreeSet::new(),
            resumes: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty() && self.resumes.is_empty()
    }

    /// How many loads wait to start.
    pub fn waiting(&self) -> u32 {
        (self.starts.len() - self.tries.len()) as u32
    }

    /// `want` is `None` for a body that is to resume.
    pub fn push(&mut self, want: Option<Want>, waiter: T) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        let Some(want) = want else {
            self.resumes.insert(number, waiter);
            return number;
        };
        let needs = |what| (want.needs == what).then_some(number);
        self.borrowers.extend(needs(Needs::AnyPermit));
        self.turns.extend(needs(Needs::Turn));
        self.tries.extend((!want.waits).then_some(number));
        self.starts.insert(number, (want, waiter));
        number
    }

    pub fn let_borrow(&mut self, number: u64) {
        self.borrowers
            .extend(self.starts.contains_key(&number).then_some(number));
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        self.borrowers.remove(&number);
        self.turns.remove(&number);
        self.tries.remove(&number);
        self.resumes
            .remove(&number)
            .or_else(|| Some(self.starts.remove(&number)?.1))
    }

    /// Adds what it wants to a request.
    pub fn request(&self, held: PermitRequest) -> PermitRequest {
        PermitRequest {
            wanted: self.starts.len() as u32,
            waiting: self.waiting(),
            borrowers: (self.turns.len() + self.borrowers.len()) as u32,
            turns: self.turns.len() as u32,
            resuming: self.resumes.len() as u32,
            ..held
        }
    }

    /// Takes out those whom the grant serves, each with whether it is admitted, and not only at work.
    pub fn serve(&mut self, grant: PermitGrant) -> Vec<(T, bool)> {
        let resumed = self.resumes.keys().take(grant.resumed as usize);
        let borrowers = (self.turns.iter().chain(&self.borrowers)).take(grant.borrowers as usize);
        let working: Vec<_> = resumed.chain(borrowers).copied().collect();
        let mut served: Vec<_> = working
            .into_iter()
            .filter_map(|it| Some((self.remove(it)?, false)))
            .collect();
        let admitted: Vec<_> = self
            .starts
            .keys()
            .take(grant.permits as usize)
            .copied()
            .collect();
        served.extend(
            admitted
                .into_iter()
                .filter_map(|it| Some((self.remove(it)?, true))),
        );
        served
    }

    /// Takes out those who do not wait and have had their try, and in a pause those who can be refused.
    pub fn turn_away(&mut self, tried_before: u64, is_paused: bool) -> Vec<T> {
        let mut numbers: Vec<_> = self.tries.range(..tried_before).copied().collect();
        if is_paused {
            let refusable = self
                .starts
                .iter()
                .filter(|(_, (want, _))| want.is_refusable || !want.waits);
            numbers.extend(refusable.map(|(number, _)| number));
        }
        numbers
            .into_iter()
            .filter_map(|it| self.remove(it))
            .collect()
    }
}
