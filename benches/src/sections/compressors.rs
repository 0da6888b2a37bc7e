//! The compression libraries that need no C compiler.

use std::time::Instant;

use rig::report::{Samples, figure, heading, row, table};
use zlib_rs::{DeflateConfig, InflateConfig, compress_slice, decompress_slice};

use crate::samples;

const SIZE: usize = 200_000;

type Step = fn(&[u8]) -> Vec<u8>;

const COMPRESSORS: [(&str, Step, Step); 5] = [
    ("lz4_flex", lz4_flex::block::compress, |it| {
        lz4_flex::block::decompress(it, SIZE).unwrap()
    }),
    (
        "snap",
        |it| snap::raw::Encoder::new().compress_vec(it).unwrap(),
        |it| snap::raw::Decoder::new().decompress_vec(it).unwrap(),
    ),
    (
        "miniz_oxide, level 1",
        |it| miniz_oxide::deflate::compress_to_vec(it, 1),
        |it| miniz_oxide::inflate::decompress_to_vec(it).unwrap(),
    ),
    ("zlib-rs, level 1", deflate::<1>, inflate),
    ("zlib-rs, level 2", deflate::<2>, inflate),
];

pub fn run() {
    heading(
        "Compressors",
        "200 KB of made-up text: the percent that is left, and µs to compress and to decompress.",
    );
    table("", &["HTML", "JSON", "Rows"]);
    let texts = [samples::html, samples::json, samples::rows].map(|sample| sample(SIZE));
    for (name, compress, decompress) in COMPRESSORS {
        let cell = |text: &String| {
            let compressed = compress(text.as_bytes());
            assert_eq!(decompress(&compressed), text.as_bytes());
            format!(
                "{}, {}, {}",
                compressed.len() * 100 / SIZE,
                time(compress, text.as_bytes()),
                time(decompress, &compressed)
            )
        };
        row(name, texts.iter().map(cell));
    }
}

fn time(step: Step, input: &[u8]) -> String {
    let mut times = Samples::default();
    for _ in 0..51 {
        let began = Instant::now();
        std::hint::black_box(step(input));
        times.push(began.elapsed().as_secs_f64() * 1e6);
    }
    figure(times.median())
}

fn deflate<const LEVEL: i32>(input: &[u8]) -> Vec<u8> {
    compress_slice(&mut vec![0; SIZE], input, DeflateConfig::new(LEVEL))
        .0
        .to_vec()
}

fn inflate(input: &[u8]) -> Vec<u8> {
    let mut output = vec![0; SIZE];
    decompress_slice(&mut output, input, InflateConfig::default());
    output
}
