use stampede::cached;

macro_rules! with_tags {
    ([$($tags:tt)*] double $($rest:tt)*) => {
        with_tags!([$($tags)* $($tags)*] $($rest)*);
    };
    ([$($tags:tt)*] $last:literal) => {
        #[cached(ttl = "5m", tags($($tags)* $last))]
        async fn tagged() {}
    };
}

with_tags!(["a", "b", "c", "d",] double double double double double double "the 257th");

fn main() {}
