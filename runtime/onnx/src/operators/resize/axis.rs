//! Where each entry of a resized axis comes from, and with what weights.

/// What becomes of one axis.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub old: usize,
    pub new: usize,
    pub scale: Scale,
    /// The part of the old axis that is kept, in shares of it.
    pub region: [f32; 2],
}

/// The new entries for each old one. The last digit of a quotient decides which pixel is nearest, so its type matters.
#[derive(Clone, Copy)]
pub enum Scale {
    /// One that the file gives. It stands for a number such as 0.7 only in float's own arithmetic.
    Given(f32),
    /// That of two sizes, which is exact.
    Ratio { new: usize, old: usize },
}

impl Scale {
    pub fn get(self) -> f64 {
        match self {
            Self::Given(scale) => scale.into(),
            Self::Ratio { new, old } => new as f64 / old as f64,
        }
    }

    /// What a size becomes.
    pub fn of(self, size: usize) -> f64 {
        match self {
            Self::Given(1.0) => size as f64,
            Self::Given(scale) => (scale * size as f32).floor().into(),
            Self::Ratio { new, old } => (size as f64 * new as f64 / old as f64).round(),
        }
    }

    /// A distance on the new axis, as one on the old.
    fn undo(self, distance: f64) -> f64 {
        match self {
            Self::Given(scale) => (distance as f32 / scale).into(),
            Self::Ratio { new, old } => distance * old as f64 / new as f64,
        }
    }

    /// `origin`, or the point halfway between two entries if it misses that only by float's error, as in onnxruntime.
    fn with_ties(self, origin: f64) -> f64 {
        let halfway = origin.floor() + 0.5;
        if matches!(self, Self::Given(_)) && (origin - halfway).abs() <= 1e-6 { halfway } else { origin }
    }
}

/// Where on the old axis an entry of the new one lies.
pub type Origin = fn(Stretch, f64) -> f64;

pub const ORIGINS: [(&str, Origin); 7] = [
    ("half_pixel", half_pixel),
    ("pytorch_half_pixel", |axis, at| if axis.new > 1 { half_pixel(axis, at) } else { 0.0 }),
    ("half_pixel_symmetric", symmetric),
    ("align_corners", |axis, at| at * (axis.old - 1) as f64 / (axis.new - 1).max(1) as f64),
    ("asymmetric", asymmetric),
    ("tf_half_pixel_for_nn", |axis, at| axis.scale.undo(at + 0.5)),
    (CROP, cropped),
];
pub const CROP: &str = "tf_crop_and_resize";

pub fn asymmetric(axis: Stretch, at: f64) -> f64 {
    axis.scale.undo(at)
}

fn half_pixel(axis: Stretch, at: f64) -> f64 {
    axis.scale.undo(at + 0.5) - 0.5
}

/// [`half_pixel`], shifted so that the centres of the two axes meet.
fn symmetric(axis: Stretch, at: f64) -> f64 {
    let Scale::Given(scale) = axis.scale else {
        return (axis.old as f64 - 1.0) / 2.0 + axis.scale.undo(at + 0.5 - axis.new as f64 / 2.0);
    };
    let share_kept = axis.new as f32 / (scale * axis.old as f32);
    let shift = axis.old as f32 / 2.0 * (1.0 - share_kept);
    let origin = f64::from(shift) + (at + 0.5) / f64::from(scale) - 0.5;
    (origin as f32).into()
}

fn cropped(axis: Stretch, at: f64) -> f64 {
    let [start, end] = axis.region;
    let last = (axis.old - 1) as f32;
    let origin = match axis.new {
        1 => (start + end) / 2.0 * last,
        new => start * last + at as f32 * (end - start) * last / (new - 1) as f32,
    };
    origin.into()
}

pub type Rounding = fn(f64) -> f64;

pub const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |at| (at - 0.5).ceil()),
    ("round_prefer_ceil", |at| (at + 0.5).floor()),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
];

/// Picks one scale for all axes from two.
pub type Policy = fn(Scale, Scale) -> Scale;

pub const POLICIES: [(&str, Option<Policy>); 3] = [
    ("stretch", None),
    ("not_larger", Some(|a, b| if b.get() < a.get() { b } else { a })),
    ("not_smaller", Some(|a, b| if b.get() > a.get() { b } else { a })),
];

#[derive(Clone, Copy)]
pub enum Filter {
    Nearest(Rounding),
    Linear,
    /// Keys' cubic, with this slope at a distance of 1.
    Cubic(f64),
}

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        match self {
            Self::Cubic(a) if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            Self::Cubic(a) if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
            _ => (1.0 - distance).max(0.0),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Method {
    pub filter: Filter,
    pub origin: Origin,
    pub antialias: bool,
    pub exclude_outside: bool,
}

impl Method {
    /// How much narrower than an entry the filter's unit is. Antialiasing widens the filter as the axis shrinks.
    fn narrowing(self, scale: Scale) -> f64 {
        if self.antialias { scale.get().min(1.0) } else { 1.0 }
    }

    /// How many old entries make a new one.
    pub fn taps(self, scale: Scale) -> usize {
        let radius = match self.filter {
            Filter::Nearest(_) => return 1,
            Filter::Linear => 1.0,
            Filter::Cubic(_) => 2.0,
        };
        (2.0 * (radius / self.narrowing(scale)).ceil()) as usize
    }

    fn origins(self, axis: Stretch) -> impl Iterator<Item = f64> {
        (0..axis.new).map(move |at| (self.origin)(axis, at as f64))
    }

    /// The entries around `origin`, some of which may lie off the axis.
    fn near(self, axis: Stretch, origin: f64) -> impl Iterator<Item = f64> + Clone {
        let taps = self.taps(axis.scale);
        let first = match self.filter {
            Filter::Nearest(round) => round(axis.scale.with_ties(origin)),
            _ => origin.floor() + 1.0 - (taps / 2) as f64,
        };
        (0..taps).map(move |tap| first + tap as f64)
    }

    /// The places of each new entry's taps on the old axis, which repeats its first and last entries for ever.
    pub fn places(self, axis: Stretch) -> Vec<f64> {
        let near = self.origins(axis).flat_map(|origin| self.near(axis, origin));
        near.map(|at| at.clamp(0.0, (axis.old - 1) as f64)).collect()
    }

    /// The weights of the same taps.
    pub fn weights(self, axis: Stretch) -> Vec<f64> {
        let narrowing = self.narrowing(axis.scale);
        let mut weights = Vec::new();
        for origin in self.origins(axis) {
            let weight = |source: f64| {
                let is_excluded = self.exclude_outside && !(0.0..axis.old as f64).contains(&source);
                if is_excluded { 0.0 } else { self.filter.weight((source - origin).abs() * narrowing) }
            };
            let unscaled = self.near(axis, origin).map(weight);
            let total: f64 = unscaled.clone().sum();
            weights.extend(unscaled.map(|weight| if total == 0.0 { 0.0 } else { weight / total }));
        }
        weights
    }

    /// For each new entry, 1 if it lies on the old axis and else 0.
    pub fn insides(self, axis: Stretch) -> Vec<f64> {
        self.origins(axis).map(|origin| (0.0..=(axis.old - 1) as f64).contains(&origin).into()).collect()
    }
}
