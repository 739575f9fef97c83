use jiff::SignedDuration;

/// SplitMix64. It is spelled out so that no update of a dependency changes the published figures.
pub struct Random(u64);

impl Random {
    /// Each kind of chance has a stream of its own, so that every policy meets the same jobs and faults.
    pub fn new(seed: u64, stream: u64) -> Self {
        Self(Self(seed << 8 | stream).next())
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// From zero up to one.
    pub fn fraction(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn exponential(&mut self, mean: SignedDuration) -> SignedDuration {
        scaled(mean, -(1.0 - self.fraction()).ln())
    }

    pub fn about(&mut self, time: SignedDuration) -> SignedDuration {
        scaled(time, 0.75 + self.fraction() / 2.0)
    }
}

fn scaled(time: SignedDuration, factor: f64) -> SignedDuration {
    SignedDuration::from_secs((time.as_secs_f64() * factor).ceil() as i64)
}
