//! The builder's encoders, and the notes that planners keep on patterns.

use super::{Builder, Encoder, EncoderInput, PatternOwner, ProgramOperand, Source};
use crate::{
    Result,
    constant::{PackKey, PluginKey},
};
use std::sync::Arc;
use tilerun_abi::{DensityProbe, NONE, Object, Region};
use tilerun_model::{bail, ensure};

impl Builder<'_> {
    /// With a `layout`, what the encoder makes of a constant is shared with other programs. Without one it is shared
    /// only by this program's sessions.
    pub(super) fn add_encoder(
        &mut self,
        operand: ProgramOperand,
        layout: Option<&str>,
        outputs: &[u32],
        functions: tilerun_abi::Encoder,
    ) -> Result<u32> {
        let packs_dense = layout.is_some() && self.is_constant(&operand);
        ensure!(
            operand.pattern.is_some() || packs_dense,
            "an encoder needs a sparse operand or, on the host, a constant"
        );
        for &output in outputs {
            self.fresh_variable(output)?.source = Source::Encoder;
        }
        let outputs: Vec<_> = outputs.iter().map(|&output| output as usize).collect();

        let owner = operand.pattern.and_then(|pattern| self.graph.patterns[pattern].owner.as_ref());
        let constant = self.constant_of(&operand);
        let key = constant.and(layout).map(|layout| Arc::new(self.pack_key(&operand, layout, &outputs)));
        let reads = match (constant, owner) {
            (Some(constant), _) => {
                let pack = key.as_ref().map_or_else(Arc::default, |key| constant.pack(key));
                EncoderInput::Constant(constant.clone(), pack)
            }
            (None, Some(&PatternOwner::Input(input))) if operand.variable().is_none() => EncoderInput::Input(input),
            (None, _) => EncoderInput::PatternAlone,
        };
        let plugin = self.open.plugin;
        let step = self.step;
        let pattern = operand.pattern;
        let functions = Arc::new(functions);
        let packs = key.map(|key| ([operand.variable(), pattern], key));
        self.graph.encoders.push(Encoder { functions, plugin, step, pattern, reads, packs, outputs, density: None });
        Ok(self.graph.encoders.len() as u32 - 1)
    }

    pub(super) fn describe_density(&mut self, number: usize, probe: DensityProbe) -> Result<()> {
        let plugin = self.open.plugin;
        let Some(encoder) = self.graph.encoders.get_mut(number).filter(|encoder| encoder.plugin == plugin) else {
            bail!("the plugin has no encoder {number}")
        };
        encoder.density = Some(Arc::new(probe));
        self.current_step().probed_encoders.push(number);
        Ok(())
    }

    fn pack_key(&self, operand: &ProgramOperand, layout: &str, outputs: &[usize]) -> PackKey {
        PackKey {
            layout: self.plugin_key(layout),
            view: operand.variable().map(|_| Region { variable: NONE, ..*operand.values.region() }),
            output_bytes: outputs.iter().map(|&output| self.graph.variables[output].bytes()).collect(),
        }
    }

    fn plugin_key(&self, name: &str) -> PluginKey {
        let target = self.kept_for.get_or_init(|| {
            let mut target = self.graph.planned_target();
            // What is kept serves any number of threads.
            target.threads = 1;
            Arc::new(target)
        });
        PluginKey { plugin: self.graph.plugins[self.open.plugin].identity, target: target.clone(), name: name.into() }
    }

    pub(super) fn recall(&self, pattern: u32, key: &str) -> Result<Option<*const Object>> {
        self.pattern(pattern)?;
        Ok(self.graph.patterns[pattern as usize].notes.get(&self.plugin_key(key)))
    }

    pub(super) fn remember(&self, pattern: u32, key: &str, note: Object) -> Result<()> {
        self.pattern(pattern)?;
        self.graph.patterns[pattern as usize].notes.add(self.plugin_key(key), note);
        Ok(())
    }
}

impl Encoder {
    /// The share of a constant that its packed form multiplies by, if the plugin tells.
    pub fn packed_density(&self) -> Option<f64> {
        let EncoderInput::Constant(_, pack) = &self.reads else { return None };
        let probe = self.density.as_ref()?;
        let packed = pack.get()?;
        // SAFETY: the probe and the state come from one plugin, and nothing writes to a packed state.
        Some(unsafe { (probe.read)(&probe.closure, &packed.state) })
    }
}
