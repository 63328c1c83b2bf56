//! Graphs whose variables, tiles and vertices are given by hand.

use crate::fixture::plugins;
use fastrand::Rng;
use tilerun::{
    DType, Scalar, Target,
    explicit::{Action, Graph, NoStreams, Runner, Tensor},
};

fn graph(ipus: usize, tiles: usize) -> Graph {
    let mut target = Target::preset("mk2").unwrap();
    target.ipus = ipus;
    target.tiles = tiles;
    Graph::new(target, plugins()).unwrap()
}

/// A variable that holds `first`, `first + 1` and so on, spread over all the tiles.
fn counting(graph: &mut Graph, shape: &[usize], first: usize) -> Tensor {
    let tensor = graph.add_variable("counting", DType::Float, shape).unwrap();
    graph.map_evenly(&tensor, 0..graph.target().all_tiles(), 1, 1).unwrap();
    let values: Vec<_> = (first..first + tensor.len()).map(|number| number as f32).collect();
    graph.set_first_values(&tensor, values.into()).unwrap();
    tensor
}

fn read(runner: &mut Runner, tensor: &Tensor) -> Vec<f32> {
    runner.array(tensor).unwrap().values().as_slice().unwrap().to_vec()
}

/// A view, and its elements worked out one at a time.
struct Known {
    view: Tensor,
    elements: Vec<f32>,
}

impl Known {
    /// `source` turns coordinates in `view` into those in this one.
    fn then(&self, view: Tensor, source: impl Fn(&mut [usize])) -> Self {
        let element = |mut place: usize| {
            let mut coordinates = vec![0; view.shape().len()];
            for (coordinate, size) in coordinates.iter_mut().zip(view.shape()).rev() {
                *coordinate = place % size;
                place /= size;
            }
            source(&mut coordinates);
            let place = coordinates.iter().zip(self.view.shape()).fold(0, |place, (at, size)| place * size + at);
            self.elements[place]
        };
        Self { elements: (0..view.len()).map(element).collect(), view }
    }

    /// All have three axes.
    fn changed_at_random(self, rng: &mut Rng) -> Self {
        let view = &self.view;
        let axis = rng.usize(..3);
        let size = view.shape()[axis];
        let start = rng.usize(..size);
        match rng.u8(..6) {
            0 => self.then(view.slice(axis, start..rng.usize(start..size) + 1).unwrap(), |at| at[axis] += start),
            1 => self.then(view.step_by(axis, start + 1).unwrap(), |at| at[axis] *= start + 1),
            2 => self.then(view.reverse(axis).unwrap(), |at| at[axis] = size - 1 - at[axis]),
            3 => self.then(view.permute(&[1, 2, 0]).unwrap(), |at| at.rotate_right(1)),
            4 => {
                let parts = [view.slice(axis, start..size).unwrap(), view.clone()];
                self.then(Tensor::concat(&parts, axis).unwrap(), |at| at[axis] = (at[axis] + start) % size)
            }
            _ => {
                let mut shape = view.shape().to_vec();
                rng.shuffle(&mut shape);
                Self { view: view.reshape(&shape).unwrap(), elements: self.elements }
            }
        }
    }
}

#[test]
fn any_chain_of_views_is_read_copied_and_connected_as_its_elements_are() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let mut graph = graph(2, 3);
        let view = counting(&mut graph, &[0; 3].map(|_| rng.usize(1..6)), 0);
        let whole = Known { elements: (0..view.len()).map(|number| number as f32).collect(), view };
        let Known { view, elements } = (0..rng.u8(..6)).fold(whole, |known, _| known.changed_at_random(rng));

        let [copy, doubled] = [0; 2].map(|_| counting(&mut graph, view.shape(), 1000));
        let set = graph.add_compute_set("double");
        let vertex = graph.add_vertex(set, "test::Scale").unwrap();
        graph.connect(vertex, "x", None, &view).unwrap();
        graph.connect(vertex, "y", None, &doubled).unwrap();
        graph.set_values(vertex, "factor", 0, &[Scalar::Float(2.0)]).unwrap();
        graph.map_vertex(vertex, rng.usize(..6)).unwrap();
        let program = Action::sequence([Action::copy(&view, &copy).unwrap(), Action::execute(set)]);
        let mut runner = graph.compile(&[program]).unwrap();
        runner.run(0, &mut NoStreams).unwrap();

        assert_eq!(read(&mut runner, &view), elements, "seed {seed}");
        assert_eq!(read(&mut runner, &copy), elements, "seed {seed}");
        assert_eq!(read(&mut runner, &doubled), Vec::from_iter(elements.iter().map(|x| 2.0 * x)), "seed {seed}");
    }
}

#[test]
fn programs_share_their_variables_and_a_copy_sees_the_one_before_it() {
    let mut graph = graph(1, 4);
    let [a, b, c] = [0, 10, 20].map(|first| counting(&mut graph, &[2], first));
    let pass_on = Action::sequence([Action::copy(&a, &b).unwrap(), Action::copy(&b, &c).unwrap()]);
    let swap = Action::copy(&a.reverse(0).unwrap(), &a).unwrap();
    let mut runner = graph.compile(&[pass_on, swap]).unwrap();
    for (program, last) in [(1, [20.0, 21.0]), (0, [1.0, 0.0]), (1, [1.0, 0.0]), (0, [0.0, 1.0])] {
        runner.run(program, &mut NoStreams).unwrap();
        assert_eq!(read(&mut runner, &c), last);
    }
}

#[test]
fn only_a_copy_between_chips_waits_for_their_link_and_their_sync() {
    let cycles = |tile| {
        let mut graph = graph(2, 2);
        let [from, to] = [0; 2].map(|_| counting(&mut graph, &[10_000], 0));
        graph.map(&from, 0).unwrap();
        graph.map(&to, tile).unwrap();
        let mut runner = graph.compile(&[Action::copy(&from, &to).unwrap()]).unwrap();
        runner.run(0, &mut NoStreams).unwrap();
        runner.report().cycles.unwrap()
    };
    let [near, far] = [1, 2].map(cycles);
    let target = Target::preset("mk2").unwrap();
    let crossing = (40_000 * target.clock_hz).div_ceil(target.link_bytes_per_second);
    assert_eq!([near.links, far.links], [0, target.link_latency_cycles + crossing]);
    assert_eq!(far.total - near.total, far.links + target.link_sync_cycles);
}
