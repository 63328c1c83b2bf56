//! Finds a function's loops, from which blocks dominate which.

use super::{Function, Instruction, function::Block, text};
use foldhash::{HashMap, HashSet};

pub struct Loops {
    pub all: Vec<Loop>,
    /// For each block, the smallest loop that it is in.
    innermost: Vec<Option<usize>>,
    successors: Vec<Vec<usize>>,
    /// For each block, its place in reverse postorder; `usize::MAX` if nothing leads to it.
    ranks: Vec<usize>,
    /// For each block, the nearest other that dominates it. The entry has itself.
    dominators: Vec<usize>,
}

pub struct Loop {
    pub header: usize,
    pub blocks: HashSet<usize>,
    /// The block that leads into it, if only one does.
    pub entrance: Option<usize>,
    /// The block that ends every round, if that is also the only way out.
    pub latch: Option<usize>,
}

impl Loops {
    pub fn of(function: &Function) -> Self {
        let count = function.blocks.len();
        let numbers: HashMap<_, _> = function.blocks.iter().map(|block| block.label.as_str()).zip(0..).collect();
        let targets = |block| function.at(function.end_of(block)).targets().map(|label| numbers[label]).collect();
        let successors: Vec<Vec<usize>> = (0..count).map(targets).collect();
        let order = reverse_postorder(&successors);
        let mut ranks = vec![usize::MAX; count];
        let mut predecessors = vec![Vec::new(); count];
        for (rank, &block) in order.iter().enumerate() {
            ranks[block] = rank;
            successors[block].iter().for_each(|&next| predecessors[next].push(block));
        }
        let dominators = dominators(&order, &ranks, &predecessors);
        let mut loops = Self { all: Vec::new(), innermost: vec![None; count], successors, ranks, dominators };
        // An outer loop's header comes first, so inner loops overwrite it.
        for &header in &order {
            if let Some(found) = loops.loop_at(header, &predecessors) {
                found.blocks.iter().for_each(|&block| loops.innermost[block] = Some(loops.all.len()));
                loops.all.push(found);
            }
        }
        loops
    }

    fn loop_at(&self, header: usize, predecessors: &[Vec<usize>]) -> Option<Loop> {
        let (latches, entrances): (Vec<_>, Vec<_>) =
            predecessors[header].iter().partition(|&&block| self.dominates(header, block));
        let last = *latches.first()?;
        let mut blocks = HashSet::from_iter([header]);
        let mut pending = latches.clone();
        while let Some(block) = pending.pop() {
            if blocks.insert(block) {
                pending.extend(&predecessors[block]);
            }
        }
        let leaves = |block: usize| self.successors[block].iter().any(|next| !blocks.contains(next));
        let ends_alone = latches.len() == 1 && blocks.iter().all(|&block| leaves(block) == (block == last));
        let entrance = (entrances.len() == 1).then(|| entrances[0]);
        Some(Loop { header, entrance, latch: ends_alone.then_some(last), blocks })
    }

    /// Whether every way to `block` goes through `dominator`.
    pub fn dominates(&self, dominator: usize, mut block: usize) -> bool {
        while self.ranks[block] > self.ranks[dominator] {
            block = self.dominators[block];
        }
        block == dominator
    }

    /// The number of the smallest loop that a block is in.
    pub fn around(&self, block: usize) -> Option<usize> {
        self.innermost[block]
    }

    /// Whether a block may go back to an earlier one. Every cycle has such a block.
    pub fn goes_back(&self, block: usize) -> bool {
        self.successors[block].iter().any(|&next| self.ranks[next] <= self.ranks[block])
    }

    /// Gives each loop that has one entrance a new one, which leads nowhere else.
    pub fn add_entrances(function: &mut Function) {
        for Loop { header, entrance, .. } in Self::of(function).all {
            let Some(old) = entrance else { continue };
            let [header_label, old_label] = [header, old].map(|block| function.blocks[block].label.clone());
            let label = format!("%tilerun.entrance.{header}");
            let redirect = |instruction: &mut Instruction, from: &str| {
                instruction.text = text::rename(&instruction.text, |name| (name == from).then(|| label.clone()));
            };
            function.blocks[old].instructions.last_mut().into_iter().for_each(|end| redirect(end, &header_label));
            let phis = function.blocks[header].instructions.iter_mut().filter(|found| found.opcode() == "phi");
            phis.for_each(|phi| redirect(phi, &old_label));
            let instructions = vec![Instruction::parse(&format!("br label {header_label}"))];
            function.blocks.push(Block { label, instructions });
        }
    }
}

fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut is_seen = vec![false; successors.len()];
    let mut path = vec![(0, successors[0].iter())];
    is_seen[0] = true;
    while let Some((block, rest)) = path.last_mut() {
        match rest.next() {
            Some(&next) if !std::mem::replace(&mut is_seen[next], true) => path.push((next, successors[next].iter())),
            Some(_) => {}
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

/// By the iterative method of Cooper, Harvey and Kennedy.
fn dominators(order: &[usize], ranks: &[usize], predecessors: &[Vec<usize>]) -> Vec<usize> {
    let mut nearest: Vec<Option<usize>> = vec![None; ranks.len()];
    nearest[0] = Some(0);
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &block in &order[1..] {
            let common = |mut a: usize, mut b: usize| {
                while a != b {
                    let later = if ranks[a] > ranks[b] { &mut a } else { &mut b };
                    *later = nearest[*later].unwrap_or(0);
                }
                a
            };
            let found = predecessors[block].iter().copied().filter(|&from| nearest[from].is_some()).reduce(common);
            has_changed |= std::mem::replace(&mut nearest[block], found) != found;
        }
    }
    nearest.into_iter().map(|block| block.unwrap_or(0)).collect()
}
