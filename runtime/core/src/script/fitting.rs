//! Plans a program again until it fits its target's tiles, or finds what would hold it.

use super::Ending;
use crate::{
    Error, ErrorKind, Result, Target,
    compile::{Compiled, compile},
    graph::{Builder, Weights},
};
use tilerun_model::limits;

/// Larger numbers of chips that are tried for the sake of an error's advice.
const GUESSES: usize = 2;

type Fitted = (Compiled, Ending);

/// Plans for a target, as if its tiles had so many bytes, with a new chip from each of these steps on.
pub(super) trait Build<'a>: Fn(&Target, usize, Vec<usize>) -> Result<(Builder<'a>, Ending)> {}
impl<'a, F: Fn(&Target, usize, Vec<usize>) -> Result<(Builder<'a>, Ending)>> Build<'a> for F {}

/// A program stays on one chip if its quickest plans fit there. Otherwise its steps are shared among all the chips.
pub(super) fn fit<'a>(target: &Target, build: impl Build<'a>) -> Result<Fitted> {
    let (mut builder, ending) = build(target, target.tile_bytes, Vec::new())?;
    let weights = std::mem::take(&mut builder.weights);
    let misfit = match finish((builder, ending)) {
        Err(error) if error.kind() == ErrorKind::DoesNotFit => error,
        other => return other,
    };
    match fit_again(target, &weights, &build)? {
        Ok(fitted) => Ok(fitted),
        Err(on_all_chips) => Err(with_advice(on_all_chips.unwrap_or(misfit), target, &weights, &build)?),
    }
}

fn finish((builder, ending): (Builder, Ending)) -> Result<Fitted> {
    Ok((compile(builder.graph, builder.geometry)?, ending))
}

/// A planner knows nothing of what the other steps keep on the tiles. If the plans together overfill one, the planners
/// are asked again for smaller tiles, so that they use less temporary memory.
///
/// If nothing fits, the inner error is that of the quickest plans on several chips.
fn fit_again<'a>(target: &Target, weights: &Weights, build: &impl Build<'a>) -> Result<Result<Fitted, Option<Error>>> {
    let chip_starts = weights.chip_starts(target.ipus);
    let mut misfit = None;
    for quarters in [4, 3, 2].into_iter().skip(usize::from(chip_starts.is_empty())) {
        match build(target, (target.tile_bytes * quarters).div_ceil(4), chip_starts.clone()).and_then(finish) {
            Err(error) if error.kind() == ErrorKind::DoesNotFit && quarters == 4 => misfit = Some(error),
            // A planner may refuse a size that the user never asked for, and not every plugin gives errors a kind.
            Err(error) if matches!(error.kind(), ErrorKind::DoesNotFit | ErrorKind::Invalid) => {}
            other => return other.map(Ok),
        }
    }
    Ok(Err(misfit))
}

fn with_advice<'a>(misfit: Error, target: &Target, weights: &Weights, build: &impl Build<'a>) -> Result<Error> {
    let total = weights.total();
    let least = total.div_ceil((target.tiles * target.tile_bytes) as u64).max(target.ipus as u64 + 1) as usize;
    let counts = std::iter::successors(Some(least.next_power_of_two()), |count| Some(2 * count));
    let mut advice = "A step is never divided among chips, and no number of `ipus` that was tried holds it".to_owned();
    let mut tried = weights.chip_starts(target.ipus);
    for ipus in counts.take(GUESSES).filter(|&ipus| ipus <= limits::IPUS && ipus * target.tiles <= limits::TILES) {
        let mut larger = target.clone();
        larger.ipus = ipus;
        let is_new = std::mem::replace(&mut tried, weights.chip_starts(ipus)) != tried;
        if is_new && fit_again(&larger, weights, build)?.is_ok() {
            advice = format!("It fits with `ipus = {ipus}` in the target");
            break;
        }
    }
    let message = format!("{misfit}. Its inputs and weights need {total} bytes in all. {advice}");
    Ok(Error::new(message).with_kind(ErrorKind::DoesNotFit))
}
