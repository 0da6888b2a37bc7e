//! Two fleets with one namespace in two databases of a server, whose channels are the same.

use test_support::Server;

use crate::rows::{COPIED, HOUR, Origin, Rows};
use crate::support::on;

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_in_another_database_neither_drops_copies_nor_causes_heartbeats() {
    let (server, [ours, theirs]) = (Server::start(), [(); 2].map(|()| Origin::default()));
    let builder = |database| on(format!("{}/{database}", server.url())).heartbeat(HOUR);
    let rows = Rows::ready(builder(0), &ours).await;
    let (writer, neighbour) = (
        Rows::ready(builder(0), &ours).await,
        Rows::ready(builder(1), &theirs).await,
    );
    rows.warm(&COPIED, 0..200).await;

    server.command("CONFIG RESETSTAT");
    for key in 0..200 {
        for tier in COPIED {
            neighbour.invalidate(tier, key).await.unwrap();
        }
    }
    // Messages arrive in order, so the neighbour's have been heard once ours has.
    ours.write(0);
    for tier in COPIED {
        writer.invalidate(tier, 0).await.unwrap();
    }
    rows.until_up_to_date(&COPIED, 0..1).await;
    rows.old_values(&COPIED, 0..200).await;
    assert_eq!(ours.loads(1..200), 0);
    assert!(
        server.calls("ping") < 30,
        "{} heartbeats",
        server.calls("ping")
    );
}
