use super::*;

/// All in one stripe, so that only the table tells them apart.
fn scope(number: u8) -> Digest {
    Digest(std::array::from_fn(|at| if at == 15 { number } else { 7 }))
}

fn at(seconds: u64) -> Time {
    Time::default() + Duration::from_secs(seconds)
}

const NAMESPACE: u8 = 1;

fn effect(table: &Invalidations, since: Snapshot) -> Effect {
    let scopes = Scopes {
        address: scope(3),
        function: scope(2),
        tags: &[scope(4)],
        dependencies: &[scope(5)],
    };
    table.effect(since, scopes)
}

fn table() -> Invalidations {
    Invalidations::new(scope(NAMESPACE), at(5), Duration::ZERO)
}

#[test]
fn an_invalidation_reaches_the_values_in_its_scope_that_are_older_than_it() {
    for number in 1..=6 {
        let table = table();
        let before = table.snapshot();
        table.apply(Change::Invalidate, scope(number), at(0), None);
        let after = table.snapshot();
        table.apply(Change::Invalidate, scope(9), at(0), None);
        assert_eq!(effect(&table, before).invalidated, number <= 5);
        assert_eq!(effect(&table, before).voids_load(), number <= 5);
        assert_eq!(table.cleared_since(before), number == NAMESPACE);
        assert!(effect(&table, after).is_unchanged());
    }
}

#[test]
fn a_replacement_reaches_its_own_address_and_not_the_values_made_from_it() {
    let table = table();
    let before = table.snapshot();
    table.apply(Change::Replace, scope(5), at(0), None);
    assert!(effect(&table, before).is_unchanged());
    table.apply(Change::Replace, scope(3), at(0), None);
    assert!(effect(&table, before).invalidated);
    let after = table.snapshot();
    table.apply(Change::Replace, scope(9), at(0), None);
    assert!(effect(&table, after).is_unchanged());
}

#[test]
fn a_value_expires_at_the_first_expiry_after_its_snapshot_and_never_later() {
    let table = table();
    let snapshots: Vec<_> = (0..20)
        .map(|second| {
            let before = table.snapshot();
            table.apply(Change::Expire, scope(3), at(second), None);
            before
        })
        .collect();
    table.apply(Change::Expire, scope(5), at(30), None);
    for (second, &snapshot) in (0..).zip(&snapshots) {
        let effect = effect(&table, snapshot);
        assert!(effect.voids_load() && !effect.invalidated);
        let expected = if second > 12 { second } else { 0 };
        assert_eq!(effect.expired_at, Some(at(expected)));
    }
}

#[test]
fn after_a_gap_a_value_ends_as_it_would_have_offline() {
    let table = table();
    let before = table.snapshot();
    table.note_gap(at(0));
    table.note_heard(at(50));
    let effect = effect(&table, before);
    assert!(!effect.voids_load() && !effect.is_unchanged());
    let end = |confirmed| {
        let expiry = Expiry::simple(at(0), at(100), Duration::ZERO);
        let expiry = effect.apply(expiry, at(confirmed), Duration::from_secs(10));
        expiry.map(|expiry| (expiry.kept, expiry.unverified))
    };
    assert_eq!(
        [end(0), end(8)],
        [Some((at(15), true)), Some((at(18), true))]
    );
}

#[test]
fn what_has_been_forgotten_counts_as_an_invalidation_only_for_older_snapshots() {
    let table = table();
    let before = table.snapshot();
    table.apply(Change::Invalidate, scope(9), at(0), None);
    let after = table.snapshot();
    table.rotate();
    table.apply(Change::Invalidate, scope(9), at(0), None);
    assert!(effect(&table, before).is_unchanged());
    table.rotate();
    assert!(effect(&table, before).invalidated);
    assert!(effect(&table, after).is_unchanged());
}

#[test]
fn a_gap_begins_when_others_were_last_heard() {
    let table = table();
    let before = table.snapshot();
    table.note_heard(at(8));
    table.note_gap(at(0));
    assert_eq!(effect(&table, before).gap_since, Some(at(8)));
}

#[test]
fn a_rival_is_not_hidden_by_later_changes_of_ones_own_or_by_a_rotation() {
    let (table, [own, other]) = (
        table(),
        [1, 2].map(|it| Author {
            operation: it,
            task: it,
        }),
    );
    let scopes = Scopes {
        address: scope(3),
        function: scope(2),
        tags: &[],
        dependencies: &[],
    };
    let has_rivals = |since, after| {
        table.has_rivals(
            scopes,
            Rivals {
                author: own,
                operations_since: since,
                tasks_since: after,
            },
        )
    };
    let before = table.snapshot();
    table.apply(Change::Invalidate, scope(3), at(5), Some(own));
    assert!(!has_rivals(before, at(0)));

    table.apply(Change::Expire, scope(3), at(6), Some(other));
    let between = table.snapshot();
    table.rotate();
    for author in [Some(own), Some(own), None] {
        table.apply(Change::Invalidate, scope(3), at(7), author);
    }
    assert!(has_rivals(before, Time::MAX) && has_rivals(between, at(5)));
    assert!(!has_rivals(between, at(6)));
}

#[test]
fn a_gap_during_a_write_may_hide_a_rival() {
    let table = table();
    let scopes = Scopes {
        address: scope(3),
        function: scope(2),
        tags: &[],
        dependencies: &[],
    };
    let rivals = Rivals {
        author: Author::here(),
        operations_since: table.snapshot(),
        tasks_since: Time::MAX,
    };
    assert!(!table.has_rivals(scopes, rivals));
    table.note_gap(at(6));
    assert!(table.has_rivals(scopes, rivals));
}
