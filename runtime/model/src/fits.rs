//! All that the cycle model takes from measured figures, and not from what is known of the hardware.
//!
//! The tables in `docs/cycle-model.md` are made from these.

/// A number that was fitted.
pub struct Constant {
    /// A field of [`Target`](crate::Target), or a constant of this module.
    pub name: &'static str,
    /// `None` for a field, whose value is in `config/targets/mk2.toml`.
    pub value: Option<f64>,
    /// The group of figures that it was fitted to.
    pub group: &'static str,
    /// What it stands for.
    pub meaning: &'static str,
}

macro_rules! constants {
    (
        fields { $($field:ident, $field_group:literal: $field_meaning:literal;)* }
        own { $($name:ident: $ty:ty = $value:expr, $group:literal: $meaning:literal;)* }
    ) => {
        $(#[doc = $meaning] pub const $name: $ty = $value;)*

        /// Every one.
        pub const CONSTANTS: &[Constant] = &[
            $(Constant { name: stringify!($field), value: None, group: $field_group, meaning: $field_meaning },)*
            $(Constant { name: stringify!($name), value: Some($name as f64), group: $group, meaning: $meaning },)*
        ];
    };
}

constants! {
    fields {
        exchange_latency_cycles, "products": "The time from the start of an exchange until its first byte has crossed the chip.";
        launch_cycles, "products": "The time for a tile to start a compute set.";
        message_cycles, "products": "The time for a receiver to switch to another sender.";
        result_instructions, "static": "What `LayOutResult` takes to put one element of a product's result in its place.";
        result_grain, "static": "The fewest such elements that one worker is given.";
        operand_instructions, "dynamic": "What `LayOutOperand` takes for one element of a product's dense operand.";
        partial_instructions, "dynamic": "What `LayOutPartials` takes for one of its partial sums.";
        link_sync_cycles, "chips": "The time for several chips to synchronise, before an exchange between them.";
    }
    own {
        NEARLY_ALL_OF_A_BAND: f64 = 0.95, "static":
            "An element-wise tile that needs this share of its band takes all of it, and so shares its neighbour's transfer.";
        DIVISION_INSTRUCTIONS: u64 = 96, "rows": "What a worker takes to divide one integer by another, at three for each bit.";
        JOIN_INSTRUCTIONS: u64 = 12, "rows":
            "What `JoinRows` takes to start a run of columns. The measured cost may instead be PopTorch's copy of its loop's state.";
    }
}

/// A way of planning or of counting that was chosen because the figures favour it.
pub struct Choice {
    /// The group of those figures.
    pub group: &'static str,
    /// Where it is made, from the root of a checkout.
    pub file: &'static str,
    /// What was chosen.
    pub meaning: &'static str,
}

/// Every one.
pub const CHOICES: &[Choice] = &[
    Choice {
        group: "dense",
        file: "codelets-poplin/src/ops/matmul.rs",
        meaning: "The AMP's weights are the operand that no step has placed, or else the larger. The estimators favour \
                  the other way round on thin products.",
    },
    Choice {
        group: "dynamic",
        file: "codelets-popsparse/src/dynamic_sparsity/vertices/element_wise.rs",
        meaning: "An element-wise vertex starts a row again for every 16 bytes of the dense operand's width. PopLibs \
                  charges that once.",
    },
    Choice {
        group: "dynamic",
        file: "codelets-popsparse/src/dynamic_sparsity/cost.rs",
        meaning: "The planner counts the spills that chance causes in a uniform pattern.",
    },
    Choice {
        group: "depthwise",
        file: "codelets-poplin/src/ipu/plan.rs",
        meaning: "Both operands of a weight gradient are regrouped, even if they are the program's inputs.",
    },
    Choice {
        group: "rows",
        file: "codelets-gather/src/costs.rs",
        meaning: "Partial tables are added by PopLibs' slowest reduction, which is for irregular layouts.",
    },
    Choice {
        group: "codelets",
        file: "runtime/cpp/src/passes/pipelines.rs",
        meaning: "A float's load or store shares no issue slot with arithmetic, but integer work does.",
    },
];
