use crate::fixture::*;
use proptest::prelude::*;
use tilerun::{DType, Result};
use tilerun_sdk::{Graph, Tensor};

fn attempt(plan: fn(&mut Graph, Tensor, Tensor)) -> Result<tilerun::Program> {
    planned(chip(4), &counting(&[8]), move |graph, x| {
        let y = graph.variable("y", DType::Float, &[8]);
        plan(graph, x.dense()?, y);
        Ok(y)
    })
}

#[test]
fn a_planners_mistakes_are_named() {
    let refused = |plan, expected| assert_refused(attempt(plan), expected);
    refused(
        |graph, x, y| double(graph, &[(0, x, y), (1, x.slice(0, 7..8), y.slice(0, 7..8))]),
        "both write to part of `y`",
    );
    refused(|graph, _, y| double(graph, &[(0, y.slice(0, 0..4), y.slice(0, 3..7))]), "reads part of `y`");
    refused(|graph, x, y| double(graph, &[(0, y, x)]), "writes `x`, which only the host may set");
    refused(|graph, x, y| double(graph, &[(0, x, y.slice(0, 0..1).broadcast(&[8]))]), "writes an element of `y` twice");
    refused(|graph, x, y| double(graph, &[(4, x, y)]), "there is no tile 4");
    refused(|graph, _, y| graph.map(&y.slice(0, 0..5), 0), "only 5 of the 8 elements of `y` are mapped");
    refused(|graph, _, y| (0..2).for_each(|tile| graph.map(&y, tile)), "mapped twice");
    refused(|graph, x, y| graph.copy("copy", &[(x.slice(0, 0..3), y)]), "cannot copy float [3] to float [8]");
    refused(|_, x, _| _ = x.slice(0, 0..9), "0..9 is outside axis 0 of [8]");
    refused(
        |graph, x, _| {
            let set = graph.compute_set("set");
            graph.vertex(set, 0, "test::Scale").tensor("x", &x).add();
        },
        "test::Scale, field `y`: it must be set once",
    );
}

const SHAPES: [&[usize]; 6] = [&[120], &[10, 12], &[4, 5, 6], &[30, 4], &[2, 3, 20], &[6, 1, 20]];

/// A way to reshape, slice, step through, permute and select from a tensor of 120 elements.
#[derive(Debug, Clone)]
struct Recipe {
    shape: usize,
    cuts: [(usize, usize, usize); 3],
    turns: usize,
    rows: Option<Vec<usize>>,
}

impl Recipe {
    fn any() -> impl Strategy<Value = Self> {
        let cuts = prop::array::uniform3((0..120usize, 0..120usize, 1..3usize));
        (0..SHAPES.len(), cuts, 0..3usize, prop::option::of(prop::collection::vec(0..120usize, 1..5)))
            .prop_map(|(shape, cuts, turns, rows)| Self { shape, cuts, turns, rows })
    }

    fn apply(&self, graph: &mut Graph, tensor: Tensor) -> Tensor {
        let mut view = tensor.reshape(SHAPES[self.shape]);
        for (axis, (start, len, step)) in self.cuts.into_iter().enumerate().take(view.rank()) {
            let size = view.shape()[axis];
            let start = start % view.shape()[axis];
            view = view.slice(axis, start..start + 1 + len % (size - start)).step_by(axis, step);
        }
        view = view.permute(&(0..view.rank()).map(|axis| (axis + self.turns) % view.rank()).collect::<Vec<_>>());
        let Some(rows) = &self.rows else { return view };
        let mut rows: Vec<_> = rows.iter().map(|row| (row % view.shape()[0]) as u32).collect();
        rows.sort_by_key(|&row| (row % 3, row));
        rows.dedup();
        view.select(graph.selection(&rows))
    }

    /// The elements of the view, found by copying them out of a tensor that counts.
    fn elements(&self) -> Vec<usize> {
        let x = counting(&[120]);
        let recipe = self.clone();
        let program = planned(host(), &x, move |graph, x| {
            let view = recipe.apply(graph, x.dense()?);
            let y = graph.variable("y", DType::Float, view.shape());
            graph.copy("copy", &[(view, y)]);
            Ok(y)
        });
        run::<f32>(&program.unwrap(), &x).0.into_iter().map(|element| element as usize).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_race_is_refused_exactly_when_two_views_share_an_element(shape in 0..SHAPES.len(), a in Recipe::any(), b in Recipe::any()) {
        let ours = a.elements();
        let theirs = b.elements();
        let program = planned(host(), &counting(&[120]), move |graph, x| {
            let x = x.dense()?;
            let y = graph.variable("y", DType::Float, SHAPES[shape]);
            let vertices = [&a, &b].map(|recipe| (0, recipe.apply(graph, x), recipe.apply(graph, y)));
            double(graph, &vertices);
            Ok(y)
        });
        prop_assert_eq!(program.is_err(), ours.iter().any(|element| theirs.contains(element)));
    }

    #[test]
    fn any_view_is_exchanged_by_the_byte_and_cut_at_tiles(shape in 0..SHAPES.len(), view in Recipe::any(), home in Recipe::any()) {
        let wanted = view.elements();
        let x = counting(SHAPES[shape]);
        let local = home.elements();
        let remote = wanted.iter().filter(|element| !local.contains(element)).count();
        let program = planned(chip(2), &x, move |graph, x| {
            let x = x.dense()?;
            let view = view.apply(graph, x);
            let home = home.apply(graph, x);
            graph.map(&home, 0);
            (0..120).filter(|element| !local.contains(element)).for_each(|element| graph.map(&x.flatten().at(0, element), 1));
            let away = graph.pieces(&view).into_iter().filter(|piece| piece.tile == 1);
            assert_eq!(away.map(|piece| view.window(&piece.ranges).len()).sum::<usize>(), remote);
            let y = graph.variable("y", DType::Float, view.shape());
            graph.map(&y, 0);
            double(graph, &[(0, view, y)]);
            Ok(y)
        });
        let (y, report) = run::<f32>(&program.unwrap(), &x);
        prop_assert_eq!(y, wanted.iter().map(|&element| 2.0 * element as f32).collect::<Vec<_>>());
        prop_assert_eq!(report.cycles.unwrap().exchange, remote as u64);
    }
}
