pub(super) use std::sync::Mutex;
