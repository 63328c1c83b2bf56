//! What a superstep costs. The runtime charges these cycles, and planners predict with them.

use crate::Target;

/// What one tile moves in an exchange.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The bytes that it receives.
    pub received: u64,
    /// The part of those that its neighbour takes too.
    pub paired: u64,
    /// The separate pieces in which they arrive.
    pub messages: u64,
    /// The bytes that it sends.
    pub sent: u64,
}

impl Traffic {
    /// That of a tile which receives `bytes` in so many pieces.
    pub fn receiving(bytes: usize, messages: usize) -> Self {
        Self { received: bytes as u64, messages: messages as u64, ..Self::default() }
    }

    /// The same, where its neighbour may take all those bytes too.
    #[must_use]
    pub fn paired_if(self, is_paired: bool) -> Self {
        Self { paired: if is_paired { self.received } else { 0 }, ..self }
    }
}

impl std::ops::Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            received: self.received.saturating_add(other.received),
            paired: self.paired.saturating_add(other.paired),
            messages: self.messages.saturating_add(other.messages),
            sent: self.sent.saturating_add(other.sent),
        }
    }
}

impl Target {
    /// The cycles in which a tile sends or receives. It can do both at once.
    pub fn transfer_cycles(&self, traffic: Traffic) -> u64 {
        let alone = (traffic.received - traffic.paired).div_ceil(self.exchange_bytes_per_cycle);
        let paired = traffic.paired.div_ceil(self.paired_bytes_per_cycle);
        let switching = traffic.messages * self.message_cycles;
        let sending = traffic.sent.div_ceil(self.exchange_bytes_per_cycle);
        (alone + paired + switching).max(sending)
    }

    /// The cycles of an exchange in which the `busiest` tile has this traffic. They are zero if nothing moves.
    pub fn exchange_cycles(&self, busiest: Traffic) -> u64 {
        match self.transfer_cycles(busiest) {
            0 => 0,
            transfer => self.exchange_latency_cycles + transfer,
        }
    }

    /// The cycles of a sync, that exchange, and a compute set whose slowest tile's vertices take `compute`.
    pub fn superstep_cycles(&self, busiest: Traffic, compute: u64) -> u64 {
        self.sync_cycles + self.exchange_cycles(busiest) + self.launch_cycles + compute
    }

    /// The cycles for a tile's workers to copy `bytes` within its memory.
    pub fn copy_cycles(&self, bytes: u64) -> u64 {
        let workers = self.workers as u64;
        if bytes == 0 { 0 } else { workers * (20 + bytes.div_ceil(8 * workers)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_those_worked_by_hand() {
        let target = Target::preset("mk2").unwrap();
        let traffic = Traffic::receiving(400, 3) + Traffic::receiving(800, 2).paired_if(true);
        assert_eq!(target.superstep_cycles(traffic, 7), 90 + 250 + (100 + 100 + 5) + 100 + 7);
        assert_eq!(target.exchange_cycles(Traffic { sent: 4000, ..traffic }), 250 + 1000);
        assert_eq!(target.superstep_cycles(Traffic::default(), 7), 90 + 100 + 7);
    }
}
