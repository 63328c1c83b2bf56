//! Non-maximum suppression.

use crate::costs;
use std::{cmp::Reverse, collections::BinaryHeap};
use tilerun_sdk::{Cycles, Fields, Input, List, Output, Result, Target, Vertex, VertexKind, Worker, ensure};

tilerun_sdk::register!(vertices: Suppress, ListKept);

/// Keeps each class's boxes in order of their scores, less those that overlap one that it has kept.
#[derive(Fields)]
struct Suppress {
    /// `[images, boxes, 4]`
    boxes: Input<f32>,
    /// `[images, classes, boxes]`
    scores: Input<f32>,
    /// Up to two numbers: the greatest intersection over union, and the score to exceed.
    thresholds: List<Input<f32>>,
    /// `[images, classes, most]`: the numbers of the boxes, and then -1.
    kept: Output<i32>,
    /// Whether a box is its centre and its size, and not two opposite corners.
    centres: bool,
}

/// Where a box starts and ends on each axis, and its area.
struct Extent([[f32; 2]; 2], f32);

impl Extent {
    fn new([a, b, c, d]: [f32; 4], centres: bool) -> Self {
        if centres {
            return Self([[a - c / 2.0, a + c / 2.0], [b - d / 2.0, b + d / 2.0]], c * d);
        }
        Self([[a.min(c), a.max(c)], [b.min(d), b.max(d)]], (a - c).abs() * (b - d).abs())
    }

    fn overlaps(&self, other: &Self, most: f32) -> bool {
        let shared = |axis: usize| self.0[axis][1].min(other.0[axis][1]) - self.0[axis][0].max(other.0[axis][0]);
        let intersection = shared(0) * shared(1);
        shared(0) > 0.0 && shared(1) > 0.0 && intersection / (self.1 + other.1 - intersection) > most
    }
}

/// An integer that sorts as the score does.
fn rank(score: f32) -> i32 {
    // Adding zero makes the two zeros one.
    let bits = (score + 0.0).to_bits() as i32;
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

fn sizes(shape: &[usize]) -> [usize; 3] {
    shape.try_into().unwrap_or_default()
}

impl Vertex for Suppress {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popnn::Suppress".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let [images, classes, count] = sizes(self.scores.shape());
        let most = sizes(self.kept.shape())[2];
        let fits = self.boxes.shape() == [images, count, 4] && self.kept.shape() == [images, classes, most];
        ensure!(fits && (1..=count).contains(&most), "its fields do not suit scores of {:?}", self.scores.shape());
        let mut thresholds = self.thresholds.iter().flatten().copied();
        let overlap = thresholds.next().unwrap_or(0.0);
        let least_score = thresholds.next();
        ensure!((0.0..=1.0).contains(&overlap), "the intersection over union must be 0 to 1, not {overlap}");

        let (boxes, _) = self.boxes.as_chunks();
        let mut candidates = BinaryHeap::new();
        let mut chosen: Vec<Extent> = Vec::new();
        for (line, (scores, kept)) in self.scores.chunks_exact(count).zip(self.kept.chunks_exact_mut(most)).enumerate()
        {
            let passed = scores.iter().zip(0..).filter(|&(&score, _)| least_score.is_none_or(|least| score > least));
            candidates.clear();
            candidates.extend(passed.map(|(&score, number)| (rank(score), Reverse(number))));
            chosen.clear();
            kept.fill(-1);
            while chosen.len() < most
                && let Some((_, Reverse(number))) = candidates.pop()
            {
                let extent = Extent::new(boxes[line / classes * count + number as usize], self.centres);
                if !chosen.iter().any(|other| extent.overlaps(other, overlap)) {
                    kept[chosen.len()] = number;
                    chosen.push(extent);
                }
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        /// To compare two boxes.
        const OVERLAP: usize = 20;

        // An estimator cannot read the scores, so it assumes that the best boxes are all kept.
        let [images, classes, count] = sizes(self.scores.shape());
        let most = sizes(self.kept.shape())[2];
        let each_class = costs::selection(count, most) + OVERLAP * most * most / 2;
        Cycles::new(costs::scalar_loop(target, images * classes, each_class))
    }
}

/// Lists the boxes that have been kept, and counts them.
#[derive(Fields)]
struct ListKept {
    /// `[images, classes, most]`: the numbers of boxes, or -1.
    kept: Input<i32>,
    /// An image, a class and a box for each of those.
    rows: Output<i64>,
    /// One.
    count: Output<i32>,
}

impl Vertex for ListKept {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popnn::ListKept".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let [images, classes, most] = sizes(self.kept.shape());
        let fits =
            [self.kept.len(), self.rows.len(), self.count.len()] == [images * classes * most, 3 * self.kept.len(), 1];
        ensure!(fits, "its results do not suit boxes of {:?}", self.kept.shape());
        self.rows.fill(0);
        let (rows, _) = self.rows.as_chunks_mut();
        let mut count = 0;
        for (place, &number) in self.kept.iter().enumerate().filter(|&(_, &number)| number >= 0) {
            let line = place / most;
            rows[count] = [(line / classes) as i64, (line % classes) as i64, number.into()];
            count += 1;
        }
        self.count[0] = count as i32;
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // One worker loads, tests and branches, and stores three numbers.
        Cycles::new(costs::scalar_loop(target, 1, 8 * self.kept.len()))
    }
}
