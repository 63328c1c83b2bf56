use super::*;

fn given<const COUNT: usize>() -> [Size; COUNT] {
    std::array::from_fn(|number| Symbol::Given(number).into())
}

#[test]
fn sizes_that_are_equal_by_algebra_are_equal() {
    let [batch, past, new] = given();
    let elements = &batch * (&past + &new) * 768;
    assert_eq!(elements.div_floor((&new + &past) * &batch * 64), 12);
    assert_eq!(elements.div_floor(&batch * 768), &past + &new);
    assert_eq!((&new - 1).div_floor(2) + 1, new.div_ceil(2));
    assert_eq!(new.min(i64::MAX).max(0), new);
    assert_eq!((&past + &new).min(&past), past);
    assert_eq!(new.broadcast(&1.into()), Some(new.clone()));
    assert_eq!((&new + 1).broadcast(&(&new + 2)), None);
    assert!(new.differs(&(-1).into()) && !new.differs(&past));
}

/// A random formula, and what it should come to.
fn formula(rng: &mut fastrand::Rng, symbols: &[i64; 3], depth: usize) -> (Size, i64) {
    if depth == 0 {
        let number = rng.i64(-6..7);
        let place = rng.usize(..5);
        let leaves = [Symbol::Given(0), Symbol::Length(1), Symbol::Value(2)];
        return leaves.get(place).map_or((number.into(), number), |&symbol| (symbol.into(), symbols[place]));
    }
    let (a, x) = formula(rng, symbols, depth - 1);
    let other_depth = rng.usize(..depth);
    let (b, y) = formula(rng, symbols, other_depth);
    match rng.usize(..7) {
        0 => (a - b, x - y),
        1 => (a * b, x * y),
        2 => (a.min(b), x.min(y)),
        3 => (a.max(b), x.max(y)),
        4 if y != 0 => (a.div_floor(b), (x as f64 / y as f64).floor() as i64),
        5 if y != 0 => (a.div_ceil(b), (x as f64 / y as f64).ceil() as i64),
        _ => (a + b, x + y),
    }
}

#[test]
fn no_simplification_changes_a_value_and_json_loses_nothing() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let symbols = [rng.i64(1..9), rng.i64(0..9), rng.i64(-8..9)];
        let (size, expected) = formula(&mut rng, &symbols, 3);
        assert_eq!(size.evaluate(&symbols), Some(expected), "{size} at {symbols:?}");
        assert!(size.bounds().contains(&expected), "{size} at {symbols:?} is outside {:?}", size.bounds());
        assert_eq!(serde_json::from_str::<Size>(&serde_json::to_string(&size).unwrap()).unwrap(), size);
    }
}
