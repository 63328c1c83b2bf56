use crate::support::*;
use tilerun::Step;

#[test]
fn the_top_elements_come_in_order() {
    cases(12, |rng, dtype| {
        let length = rng.usize(1..400);
        let k = if rng.bool() { rng.usize(..=length) } else { length.min(3) };
        let largest = rng.bool();
        let mut x = Plain::random(rng, &[length, 7]);
        x.values[rng.usize(..7 * length)] = f64::NAN;
        let sorted = |column: usize| {
            let mut line: Vec<_> = (0..length).map(|row| x.at(&[row, column])).collect();
            line.sort_by(|a, b| if largest { b.total_cmp(a) } else { a.total_cmp(b) });
            line
        };
        let lines: Vec<_> = (0..7).map(sorted).collect();
        let expected = Plain::new(&[k, 7], |index| lines[index[1]][index[0]]);
        let step = Step::new("popnn.top_k", ["a"], ["y", "places"]).option("k", k).option("axis", 0);
        assert_gives(rng, dtype, &[&x], step.option("largest", largest), &expected);
    });
    assert_refused(&[&[3]], Step::new("popnn.top_k", ["a"], ["y", "places"]).option("k", 4), "k must be 0 to 3");
}
