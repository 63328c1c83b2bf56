//! Work on an operand that is done once, and shared by steps, programs and sessions.

use super::{
    Encoded, Encoding, Graph, Operand, Sparse, Tensor,
    encoding::{Body, keeping_state},
    graph::call_newer,
};
use crate::{DType, PatternRef, Result, shim::catch_panic, vertex::State};
use std::any::{Any, type_name};
use tilerun_abi::{DensityProbe, Object};

/// What [`Graph::remember`] gives the runtime to keep.
type Remembered = Box<dyn Any + Send + Sync>;

/// What [`Graph::describe_density`] gives the runtime to keep.
type ReadDensity = Box<dyn Fn(&State) -> Option<f64> + Send + Sync>;

impl Graph<'_> {
    /// Whether the operand never changes, so that it is worth packing. It is `false` on an IPU, where a constant lies
    /// on the tiles as any input does.
    pub fn is_constant(&self, operand: &Operand) -> bool {
        call_newer!(self, is_constant(&operand.to_abi()))
    }

    /// Like [`prepare`](Self::prepare), but all the steps that name one operand and one `layout` share one `T`. If the
    /// operand is a constant, so do all programs and sessions, and `packer` runs only once.
    ///
    /// The operand is sparse, or any view of a dense constant. `layout` must name all that the `T` depends on, besides
    /// the operand and the target's fields other than `threads`. Keep the batch size out of it, so that programs of
    /// every size share the result.
    pub fn pack<T: Default + Send + Sync + 'static>(
        &mut self,
        operand: &Operand,
        layout: &str,
        packer: impl Fn(&mut Encoding, &mut T) -> Result<()> + Send + Sync + 'static,
    ) -> Encoded<T> {
        let layout = format!("{layout} as {}", type_name::<T>());
        self.once_for(operand, &layout, |graph| {
            Encoded::new(graph.add_packer(operand, &layout, &[], keeping_state(packer)))
        })
    }

    /// Like [`pack`](Self::pack), for a dense constant whose packed form is a tensor that ordinary fields read.
    /// `packer` fills [`Encoding::output`] 0, which starts as zeros and is aligned to 64 bytes.
    pub fn pack_tensor(
        &mut self,
        constant: &Tensor,
        layout: &str,
        dtype: DType,
        shape: &[usize],
        packer: impl Fn(&mut Encoding) -> Result<()> + Send + Sync + 'static,
    ) -> Tensor {
        let operand = Operand::from(*constant);
        let layout = format!("{layout} as {dtype} {shape:?}");
        self.once_for(&operand, &layout, |graph| {
            let packed = graph.variable("packed", dtype, shape);
            graph.add_packer(&operand, &layout, &[packed], Box::new(move |encoding, _| packer(encoding)));
            packed
        })
    }

    /// Tells the report that the packed form of a dense constant may skip zeros. `density` gives the share of the
    /// elements that are multiplied. If that is below 1, the step counts as sparse.
    pub fn describe_density<T: 'static>(&mut self, packed: Encoded<T>, density: fn(&T) -> f64) {
        let closure: ReadDensity = Box::new(move |state| state.as_ref()?.downcast_ref().map(density));
        let probe = DensityProbe { closure: Object::new(closure), read: read_density };
        call_newer!(self, describe_density(packed.id, probe));
    }

    /// Says that this plan is just what the op would make, with these options, of any pattern that has the same
    /// `likeness`. If the op [shares plans](super::Op::SHARES_PLANS), layers with other sparse constants then run it too,
    /// and the packers run again for each. The likeness must depend on nothing but the pattern, the options and the number of threads.
    pub fn describe_likeness(&mut self, sparse: &Sparse, likeness: u64) {
        call_newer!(self, describe_likeness(sparse.pattern, likeness));
    }

    /// What `study` finds in a sparse operand's pattern. It runs once for each `key` in a program and, for a constant,
    /// once for all programs, so that planning for another batch size need not read the pattern again.
    ///
    /// `key` must name all that the result depends on, besides the pattern and the target's fields other than
    /// `threads`. The results for a constant are kept as long as it is, so there should be few keys.
    pub fn remember<T: Clone + Send + Sync + 'static>(
        &mut self,
        sparse: &Sparse,
        key: &str,
        study: impl FnOnce(PatternRef) -> T,
    ) -> T {
        let key = &*format!("{key} as {}", type_name::<T>());
        let object = call_newer!(self, recall(sparse.pattern, key.into()));
        // SAFETY: it is null or an object that this plugin made below, and that outlives the planner.
        let remembered = unsafe { object.as_ref().map(|object| &*object.as_ptr().cast::<Remembered>()) };
        if let Some(found) = remembered.and_then(|remembered| remembered.downcast_ref::<T>()) {
            return found.clone();
        }
        let found = study(self.pattern(sparse));
        let object = Object::new::<Remembered>(Box::new(found.clone()));
        call_newer!(self, remember(sparse.pattern, key.into(), object));
        found
    }

    fn once_for<T: Clone + Send + 'static>(
        &mut self,
        operand: &Operand,
        layout: &str,
        make: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let name = match operand {
            Operand::Sparse(sparse) => sparse.key(),
            Operand::Dense(tensor) => format!("{tensor:?}"),
        };
        self.memo(&format!("packed {name} in {layout}"), |graph| Ok(make(graph))).expect("`make` cannot fail")
    }

    fn add_packer(&mut self, operand: &Operand, layout: &str, outputs: &[Tensor], body: Body) -> u32 {
        let (variables, encoder) = self.encoder(operand, outputs, body);
        call_newer!(self, add_packer(&operand.to_abi(), layout.into(), variables.as_slice().into(), encoder))
    }
}

unsafe extern "C" fn read_density(closure: &Object, state: &Object) -> f64 {
    // SAFETY: the runtime passes back the closure of `describe_density`, and a state that this plugin made.
    let (read, state) = unsafe { (&*closure.as_ptr().cast::<ReadDensity>(), &*state.as_ptr().cast::<State>()) };
    catch_panic(|| Ok(read(state))).ok().flatten().unwrap_or(1.0)
}
