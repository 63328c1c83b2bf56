use crate::fixture::*;
use tilerun::{Array, DType, Report};

/// Each of `readers` doubles all of 64 floats that live on tile 0, into a row of its own that lives on `home(tile)`.
fn broadcast(readers: &'static [usize], home: fn(usize) -> usize) -> Report {
    let x = counting(&[64]);
    let program = planned(chip(8), &x, move |graph, x| {
        let x = x.dense()?;
        let y = graph.variable("y", DType::Float, &[readers.len(), 64]);
        graph.map(&x, 0);
        let vertices: Vec<_> = readers.iter().enumerate().map(|(row, &tile)| (tile, x, y.at(0, row))).collect();
        vertices.iter().for_each(|(tile, _, y)| graph.map(y, home(*tile)));
        double(graph, &vertices);
        Ok(y)
    });
    let (y, report) = run::<f32>(&program.unwrap(), &x);
    assert!(y.iter().enumerate().all(|(index, &y)| y == 2.0 * (index % 64) as f32));
    report
}

fn parts(report: Report) -> [u64; 3] {
    let cycles = report.cycles.unwrap();
    [cycles.compute, cycles.exchange, cycles.sync]
}

#[test]
fn local_data_is_free_and_a_multicast_is_sent_once() {
    assert_eq!(parts(broadcast(&[0], |tile| tile)), [384, 0, 90]);
    assert_eq!(parts(broadcast(&[1], |tile| tile)), [384, 64, 90]);
    assert_eq!(parts(broadcast(&[2, 4, 6], |tile| tile)), [384, 64, 90]);
}

#[test]
fn results_that_live_elsewhere_are_sent_in_a_superstep_of_their_own() {
    assert_eq!(parts(broadcast(&[2, 4, 6], |_| 7)), [384, 64 + 3 * 64, 180]);
}

#[test]
fn what_lands_on_a_tile_counts_as_its_memory() {
    let bytes = |readers| broadcast(readers, |tile| tile).memory.max_tile_bytes.unwrap();
    assert_eq!(bytes(&[1]), 256 + 256 + 20);
    assert_eq!(bytes(&[1]), bytes(&[0]));
}

#[test]
fn neighbours_that_take_the_same_data_receive_it_twice_as_fast() {
    let exchange = |readers: [usize; 2]| {
        let x = counting(&[4, 64]);
        let program = planned(chip(8), &x, move |graph, x| {
            let x = x.dense()?;
            let y = graph.variable("y", DType::Float, &[2, 4, 64]);
            (0..4).for_each(|row| graph.map(&x.at(0, row), 4 + row));
            (0..2).for_each(|copy| graph.map(&y.at(0, copy), readers[copy]));
            double(graph, &[0, 1].map(|copy| (readers[copy], x, y.at(0, copy))));
            Ok(y)
        });
        parts(run::<f32>(&program.unwrap(), &x).1)[1]
    };
    assert_eq!((exchange([0, 1]), exchange([1, 2])), (128, 256));
}

#[test]
fn only_selected_rows_are_exchanged() {
    let x = counting(&[100, 2]);
    let program = planned(chip(2), &x, |graph, x| {
        let x = x.dense()?;
        let y = graph.variable("y", DType::Float, &[3, 2]);
        graph.map(&x, 0);
        graph.map(&y, 1);
        let rows = x.select(graph.selection(&[90, 3, 40]));
        double(graph, &[(1, rows, y)]);
        Ok(y)
    });
    let (y, report) = run::<f32>(&program.unwrap(), &x);
    assert_eq!((y, parts(report)[1]), (vec![360.0, 362.0, 12.0, 14.0, 160.0, 162.0], 6));
}

#[test]
fn a_copy_moves_what_changes_tile_and_rearranges_the_rest() {
    let x = counting(&[8, 8]);
    let program = planned(chip(2), &x, |graph, x| {
        let x = x.dense()?;
        let y = graph.variable("y", DType::Float, &[8, 8]);
        for (tile, rows) in [0..4, 4..8].into_iter().enumerate() {
            graph.map(&x.slice(0, rows.clone()), tile);
            graph.map(&y.slice(0, rows), tile);
        }
        graph.copy("transpose", &[(x.transpose(), y)]);
        Ok(y)
    });
    let (y, report) = run::<f32>(&program.unwrap(), &x);
    assert!((0..64).all(|index| y[index] == (index % 8 * 8 + index / 8) as f32));
    assert_eq!(parts(report), [chip(2).copy_cycles(64), 16, 90]);
}

#[test]
fn the_exchange_of_copied_rows_follows_their_numbers() {
    let rows = |numbers: [u32; 2]| Array::dense(&[2], numbers.to_vec()).unwrap();
    let program = planned(chip(2), &rows([0; 2]), |graph, rows| {
        let table = graph.constant("table", &[1f32, 2.0, 3.0, 4.0]).reshape(&[2, 2]);
        let y = graph.variable("y", DType::Float, &[2, 2]);
        (0..2).for_each(|tile| [table, y].iter().for_each(|tensor| graph.map(&tensor.at(0, tile), tile)));
        graph.copy_rows("pick", &table, &rows.dense()?, &y);
        Ok(y)
    })
    .unwrap();
    let mut session = program.session([("x", rows([0, 1]))]).unwrap();
    for (numbers, expected, exchange) in [([0, 1], [1f32, 2.0, 3.0, 4.0], 0), ([1, u32::MAX], [3.0, 4.0, 0.0, 0.0], 2)]
    {
        session.set_input("x", &rows(numbers)).unwrap();
        session.run().unwrap();
        assert_eq!(session.output("y").unwrap().values().as_slice(), Ok(&expected[..]));
        assert_eq!(parts(session.report())[1], exchange);
    }
    session.set_input("x", &rows([0, 7])).unwrap();
    assert_refused(session.run(), "cannot copy row 7 of 2");
}
