//! A parallel job in two phases, which does most of each item's work while it holds one mutex.

use std::hint::black_box;
use std::sync::Mutex;

use rayon::prelude::*;

static RESULTS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

#[inline(never)]
fn digest(item: u64, rounds: u64) -> u64 {
    (0..rounds).fold(item, |sum, round| black_box(sum.rotate_left(5) ^ round))
}

#[inline(never)]
fn record(result: u64) {
    if let Ok(mut results) = RESULTS.lock() {
        results.push(digest(result, 1_000_000));
    }
}

fn main() {
    let items: Vec<u64> = (0..1000).into_par_iter().map(|item| digest(item, 200_000)).collect();
    items.into_par_iter().for_each(|item| record(digest(item, 100_000)));
}
