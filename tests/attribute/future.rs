//! A cached function's future is small, so that a hit does not pay for the body.

use std::hint::black_box;

use stampede::{cached, testing};

const OVERHEAD: usize = 128;

async fn large() -> u8 {
    let buffer = [0u8; 16_384];
    tokio::task::yield_now().await;
    black_box(&buffer)[0]
}

#[test]
fn it_holds_neither_the_body_nor_the_value_nor_a_second_copy_of_the_arguments() {
    #[cached(ttl = "5m", tier = "memory", tags("{name}"), skip(bytes))]
    async fn front(name: &str, bytes: [u8; 1024], mut list: Vec<u8>) -> Result<[u8; 4096], String> {
        list.push(bytes[0]);
        Ok([large().await; 4096])
    }
    #[cached(ttl = "5m", strategy = "stale", skip(bytes))]
    async fn behind(_name: &str, bytes: [u8; 1024], _: (Vec<u8>, [u8; 1024])) -> u8 {
        bytes[0] + large().await
    }

    let arguments = size_of::<(&str, [u8; 1024], Vec<u8>)>();
    let front = size_of_val(&front("", [0; 1024], Vec::new()));
    assert!(front <= arguments + OVERHEAD, "{front}");
    let behind = size_of_val(&behind("", [0; 1024], (Vec::new(), [0; 1024])));
    assert!(behind <= arguments + 1024 + OVERHEAD, "{behind}");
}

#[test]
fn a_method_holds_self_once() {
    struct Large([u8; 1024], String);
    impl Large {
        #[cached(ttl = "5m", skip(self), key(self.1))]
        async fn get(self) -> u8 {
            self.0[0] + large().await
        }
    }

    let size = size_of_val(&Large([0; 1024], String::new()).get());
    assert!(size <= size_of::<Large>() + OVERHEAD, "{size}");
}

#[tokio::test]
async fn twenty_nested_functions_compile_and_are_send() {
    macro_rules! levels {
        ($last:ident) => {
            #[cached(ttl = "5m")]
            async fn $last(n: u32) -> Result<u32, String> {
                Ok(n)
            }
        };
        ($outer:ident $inner:ident $($rest:ident)*) => {
            #[cached(ttl = "5m")]
            async fn $outer(n: u32) -> Result<u32, String> {
                Ok($inner(n).await? + 1)
            }
            levels!($inner $($rest)*);
        };
    }
    levels!(a b c d e f g h i j k l m o p q r s t u);

    let _cache = testing::fresh();
    assert_eq!(tokio::spawn(async { a(1).await }).await.unwrap(), Ok(20));
}

#[tokio::test]
async fn a_recursion_a_thousand_deep_fits_the_stack_of_a_thread() {
    #[cached(ttl = "5m")]
    async fn depth(n: u32) -> u32 {
        if n == 0 {
            0
        } else {
            Box::pin(depth(n - 1)).await + 1
        }
    }

    let _cache = testing::fresh();
    assert_eq!(depth(1000).await, 1000);
}
