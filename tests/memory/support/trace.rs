//! The spans and events of the test's own thread.

use std::fmt::{Debug, Write};
use std::sync::{Arc, LazyLock, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

pub struct Trace {
    records: Records,
    _default: DefaultGuard,
}

/// A span, or an event under the name "event".
#[derive(Clone, Debug)]
pub struct Record {
    pub name: &'static str,
    pub target: &'static str,
    pub level: Level,
    pub fields: String,
    pub parent: Option<&'static str>,
    pub follows: Option<&'static str>,
    id: Option<Id>,
}

#[derive(Clone, Default)]
struct Records(Arc<Mutex<Vec<Record>>>);

impl Trace {
    pub fn start() -> Self {
        // While there is only one subscriber, tracing lets whichever thread first reaches a call
        // site turn it off for all.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);

        let records = Records::default();
        let subscriber = tracing_subscriber::registry().with(records.clone());
        Self {
            records,
            _default: tracing::subscriber::set_default(subscriber),
        }
    }

    /// What the library has recorded since this was last called.
    pub fn take(&self) -> Vec<Record> {
        let mut records = std::mem::take(&mut *self.records.0.lock().unwrap());
        records.retain(|record| record.target == "stampede");
        records
    }

    pub fn warnings(&self) -> Vec<String> {
        let records = self.take().into_iter();
        let warnings = records.filter(|record| record.level == Level::WARN);
        warnings.map(|record| record.fields).collect()
    }
}

fn writer(text: &mut String) -> impl FnMut(&Field, &dyn Debug) {
    move |field, value| write!(text, "{field}={value:?} ").unwrap()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Records {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let (metadata, mut fields) = (attributes.metadata(), String::new());
        attributes.record(&mut writer(&mut fields));
        self.0.lock().unwrap().push(Record {
            name: metadata.name(),
            target: metadata.target(),
            level: *metadata.level(),
            fields,
            parent: context.span(id).unwrap().parent().map(|span| span.name()),
            follows: None,
            id: Some(id.clone()),
        });
    }

    fn on_record(&self, id: &Id, values: &tracing::span::Record<'_>, _: Context<'_, S>) {
        let mut records = self.0.lock().unwrap();
        if let Some(record) = records.iter_mut().rfind(|it| it.id.as_ref() == Some(id)) {
            values.record(&mut writer(&mut record.fields));
        }
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, S>) {
        let mut records = self.0.lock().unwrap();
        let record = records.iter_mut().rfind(|it| it.id.as_ref() == Some(id));
        record.unwrap().follows = context.span(cause).map(|span| span.name());
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (metadata, mut fields) = (event.metadata(), String::new());
        event.record(&mut writer(&mut fields));
        self.0.lock().unwrap().push(Record {
            name: "event",
            target: metadata.target(),
            level: *metadata.level(),
            fields,
            parent: context.event_span(event).map(|span| span.name()),
            follows: None,
            id: None,
        });
    }
}
