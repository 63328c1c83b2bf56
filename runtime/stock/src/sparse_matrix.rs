//! A sparse matrix that is prepared once, and then multiplies any width on either side.

use std::{fmt, sync::Arc};
use tilerun::{Array, Constant, DType, Element, Engine, Error, Outline, Program, Result, SessionCache, Step, Target};

/// How many products keep their plans. Planning another reads no part of the matrix.
const PLANS: usize = 32;

/// A sparse matrix of floats, halves or doubles that multiplies dense ones of any width, on either side, transposed or not.
///
/// It is packed when a product first needs it, in one of a few forms that all widths share. A product that was used
/// recently allocates nothing. Clones share everything, and any number of threads may multiply at once.
#[derive(Clone)]
pub struct SparseMatrix {
    shared: Arc<Shared>,
    transposed: bool,
}

struct Shared {
    engine: Engine,
    weights: Constant,
    shape: [usize; 2],
    target: Target,
    sessions: SessionCache<ProgramKey>,
}

/// All that a program depends on, besides the matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ProgramKey {
    dense_first: bool,
    transposed: bool,
    /// The dense operand's columns or, if it comes first, its rows.
    batch: usize,
}

impl SparseMatrix {
    /// Takes a sparse array without copying it. The engine needs the `popsparse` plugin, and `target` is normally
    /// `host`, with its `threads` set.
    pub fn new(engine: &Engine, array: Array, target: Target) -> Result<Self> {
        let Some(pattern) = array.outline().pattern() else {
            let shape = array.outline().shape();
            return Err(Error::new(format_args!(
                "expected a sparse matrix, but got a dense tensor of shape {shape:?}"
            )));
        };
        let shape = pattern.view().shape();
        let sessions = SessionCache::new(PLANS);
        let shared = Shared { engine: engine.clone(), weights: Constant::new(array), shape, target, sessions };
        // A product with no columns packs nothing, but refuses whatever any other would.
        shared.compile(ProgramKey { dense_first: false, transposed: false, batch: 0 })?;
        Ok(Self { shared: Arc::new(shared), transposed: false })
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shared.shape(self.transposed)
    }

    /// The type of its values, and of what it multiplies.
    pub fn dtype(&self) -> DType {
        self.array().outline().dtype()
    }

    /// The array as it was given, even if this [is its transpose](Self::is_transposed).
    pub fn array(&self) -> &Array {
        self.shared.weights.array()
    }

    /// Whether this is the transpose of its [`array`](Self::array).
    pub fn is_transposed(&self) -> bool {
        self.transposed
    }

    /// The transpose, which copies nothing.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { shared: self.shared.clone(), transposed: !self.transposed }
    }

    /// Sets `y`, m×`width`, to this m×k matrix times `x`, k×`width`. Both are row-major, and are quickest if they are
    /// aligned to 64 bytes.
    pub fn multiply<T: Element>(&self, x: &[T], width: usize, y: &mut [T]) -> Result<()> {
        self.shared.run(ProgramKey { dense_first: false, transposed: self.transposed, batch: width }, x, y)
    }

    /// Sets `y`, `rows`×k, to `x`, `rows`×m, times this m×k matrix. Both are row-major.
    pub fn multiply_left<T: Element>(&self, x: &[T], rows: usize, y: &mut [T]) -> Result<()> {
        self.shared.run(ProgramKey { dense_first: true, transposed: self.transposed, batch: rows }, x, y)
    }
}

impl fmt::Debug for SparseMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns] = self.shape();
        let values = self.array().values().len();
        write!(f, "SparseMatrix({} {rows}x{columns}, {values} values)", self.dtype())
    }
}

impl Shared {
    fn shape(&self, transposed: bool) -> [usize; 2] {
        let [rows, columns] = self.shape;
        if transposed { [columns, rows] } else { [rows, columns] }
    }

    /// The shapes of a product's dense operand and of its result.
    fn dense_shapes(&self, ProgramKey { dense_first, transposed, batch }: ProgramKey) -> [[usize; 2]; 2] {
        let [rows, columns] = self.shape(transposed);
        if dense_first { [[batch, rows], [batch, columns]] } else { [[columns, batch], [rows, batch]] }
    }

    fn compile(&self, product: ProgramKey) -> Result<Program> {
        let x = Outline::dense(self.weights.array().outline().dtype(), &self.dense_shapes(product)[0])?;
        let inputs = if product.dense_first { ["x", "a"] } else { ["a", "x"] };
        let step = Step::new("popsparse.static_matmul", inputs, ["y"]).option("transpose_sparse", product.transposed);
        let builder = Program::builder(self.target.clone()).constant("a", &self.weights).input("x", &x);
        self.engine.compile(&builder.step(step).output("y"))
    }

    fn run<T: Element>(&self, product: ProgramKey, x: &[T], y: &mut [T]) -> Result<()> {
        let dtype = self.weights.array().outline().dtype();
        if T::DTYPE != dtype {
            return Err(Error::new(format_args!("the matrix is {dtype}, so x and y cannot be {}", T::DTYPE)));
        }
        for ((name, len), [rows, columns]) in
            [("x", x.len()), ("y", y.len())].into_iter().zip(self.dense_shapes(product))
        {
            if rows.checked_mul(columns) != Some(len) {
                return Err(Error::new(format_args!("{name} must be {rows}x{columns}, but it has {len} elements")));
            }
        }
        if y.is_empty() {
            return Ok(());
        }
        self.sessions.with_session(
            &product,
            || self.compile(product),
            |session| session.bind().input("x", x)?.output("y", y)?.run().map(drop),
        )
    }
}
