//! What the kernels in `kernels.ptx` must produce.

use std::array;
use std::sync::LazyLock;

/// The bytes in a word of a pattern.
pub(crate) const WORD: usize = size_of::<u64>();

/// Each word is `(address * factor) ^ mask`.
#[derive(Clone, Copy)]
pub(crate) struct Pattern {
    pub name: &'static str,
    pub factor: u64,
    pub mask: u64,
}

/// Odd, so no two addresses hold the same word, and a write that lands elsewhere shows.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) const PATTERNS: [Pattern; 4] = [
    Pattern { name: "address", factor: SPREAD, mask: 0 },
    Pattern { name: "inverse address", factor: SPREAD, mask: u64::MAX },
    Pattern { name: "0101", factor: 0, mask: 0x5555_5555_5555_5555 },
    Pattern { name: "1010", factor: 0, mask: 0xaaaa_aaaa_aaaa_aaaa },
];

/// A word of what is sent to the GPU and back. Never zero, which is what a copy that did nothing leaves.
pub(crate) fn copied_word(index: usize) -> u64 {
    (index as u64 + 1).wrapping_mul(SPREAD)
}

/// By the GPUs' rated speeds, a launch takes from 5 to 30 ms.
pub(crate) const STEPS: u32 = 32_768;
const CHAINS: u32 = 8;
/// For one thread in one launch. A fused multiply-add counts as two.
pub(crate) const FLOPS: f64 = (2 * CHAINS * STEPS) as f64;

/// Every thread solves one of these few problems, so the host can afford to solve them all.
pub(crate) type Answers = [u32; 32];
pub(crate) static ANSWERS: LazyLock<Answers> = LazyLock::new(|| array::from_fn(|problem| answer(problem as u32)));

fn answer(problem: u32) -> u32 {
    (0..CHAINS).map(|chain| last_value(problem * CHAINS + chain).to_bits()).fold(0, u32::wrapping_add)
}

/// With `c` a little above -2, `x * x + c` stays within ±2 and is chaotic: an error tends to grow instead of fading.
/// IEEE 754 fixes the rounding of a fused multiply-add, so host and GPU agree in every bit.
fn last_value(chain: u32) -> f32 {
    let c = f32::from_bits((-1.95_f32).to_bits() + 1024 * chain);
    (0..STEPS).fold(c, |x, _| x.mul_add(x, c))
}
