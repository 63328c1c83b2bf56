//! Whole models from ONNX files.

use crate::{
    arguments::{checked, free, make, make_handle, put, required, slice, text},
    array::{TilerunArray, copy},
    config::{TilerunConfig, target_of},
    integers::Integers,
    plugins::TilerunPlugins,
    port::{Ports, TILERUN_OPEN, TilerunPort},
    program::report_json,
    status::{Result, TilerunStatus, guard, refused},
};
use std::{
    ffi::{c_char, c_void},
    ptr::null_mut,
};
use tilerun::{Array, Engine, Target};
use tilerun_model::Context;
use tilerun_onnx::{Dim, Model, Options, Port};

/// An ONNX model. It takes inputs of any shapes that its file allows, at any time, on one copy of its weights.
pub struct TilerunModel {
    model: Model,
    integers: Integers,
    inputs: Ports,
    optional_inputs: Ports,
    outputs: Ports,
}

/// Opens an ONNX file.
///
/// `options` is TOML with the options of a model step, such as "precision = 'half'", or NULL. Only the target, the
/// threads and `tilerun_config_keep_types` count in `config`; NULL means this machine and all its cores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_model_open(
    path: *const c_char,
    options: *const c_char,
    config: Option<&TilerunConfig>,
    plugins: Option<&TilerunPlugins>,
    out: *mut *mut TilerunModel,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe {
        make_handle(out, || {
            let path = text("path", path)?;
            load(options, config, plugins, |engine, target, options| Model::open(engine, path, target, options))
        })
    }
}

/// Like `tilerun_model_open`, for the `count` bytes of a file in memory. They are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_model_parse(
    bytes: *const c_void,
    count: usize,
    options: *const c_char,
    config: Option<&TilerunConfig>,
    plugins: Option<&TilerunPlugins>,
    out: *mut *mut TilerunModel,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe {
        make_handle(out, || {
            let bytes = copy("bytes", bytes.cast::<u8>(), count, count)?;
            load(options, config, plugins, |engine, target, options| Model::from_bytes(engine, bytes, target, options))
        })
    }
}

unsafe fn load(
    options: *const c_char,
    config: Option<&TilerunConfig>,
    plugins: Option<&TilerunPlugins>,
    read: impl FnOnce(&Engine, Target, &Options) -> tilerun::Result<Model>,
) -> Result<TilerunModel> {
    // SAFETY: the caller's promise.
    let options = if options.is_null() { "" } else { unsafe { text("options", options) }? };
    let options = toml::from_str(options).map_err(|error| error.message().to_owned()).context(|| "options")?;
    let options = Options::from_json(&options)?;
    let model = read(&required("plugins", plugins)?.0, target_of(config)?, &options)?;
    let integers = config.map(|config| config.1).unwrap_or_default();
    let [inputs, optional_inputs, outputs] =
        [model.inputs(), model.optional_inputs(), model.outputs()].map(|listed| ports(listed, integers));
    Ok(TilerunModel { model, integers, inputs, optional_inputs, outputs })
}

fn ports(listed: &[Port], integers: Integers) -> Ports {
    let mut ports = Ports::default();
    for port in listed {
        let dimensions = port.shape.as_ref().map(|shape| {
            let each = shape.iter().map(|dimension| match dimension {
                Dim::Size(size) => (*size, None),
                Dim::Named(name) => (TILERUN_OPEN, Some(name.as_str())),
                _ => (TILERUN_OPEN, None),
            });
            each.collect()
        });
        ports.add(&port.name, integers.dtype(port.dtype()), dimensions);
    }
    ports
}

/// Lists a model's inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_model_inputs(
    model: Option<&TilerunModel>,
    ports: *mut *const TilerunPort,
    count: *mut usize,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { required("model", model)?.inputs.show(ports, count) })
}

/// Lists the inputs of a model that have defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_model_optional_inputs(
    model: Option<&TilerunModel>,
    ports: *mut *const TilerunPort,
    count: *mut usize,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { required("model", model)?.optional_inputs.show(ports, count) })
}

/// Lists a model's outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_model_outputs(
    model: Option<&TilerunModel>,
    ports: *mut *const TilerunPort,
    count: *mut usize,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { required("model", model)?.outputs.show(ports, count) })
}

/// Runs a model on an array for each of its inputs, in their order, and makes one for each of its first `output_count`
/// outputs. Unless `report` is NULL, it makes the run's report too, as JSON: free that with `tilerun_string_free`.
///
/// Arrays for its optional inputs may follow, in their order. One that is NULL or left out keeps its default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_model_run(
    model: Option<&TilerunModel>,
    inputs: *const *const TilerunArray,
    input_count: usize,
    outputs: *mut *mut TilerunArray,
    output_count: usize,
    report: *mut *mut c_char,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        if !report.is_null() {
            put("report", report, null_mut())?;
        }
        let outputs = checked("outputs", outputs, output_count)?.cast::<*mut TilerunArray>();
        outputs.write_bytes(0, output_count);
        let TilerunModel { model, integers, .. } = required("model", model)?;
        if output_count > model.outputs().len() {
            return Err(refused(format_args!("the model has {} outputs, not {output_count}", model.outputs().len())));
        }
        let run = model.run(&named(model, inputs, input_count)?)?;
        let wanted = model.outputs().iter().zip(&run.outputs).take(output_count);
        let arrays = wanted.map(|(port, array)| integers.array(&port.name, array)).collect::<Result<Vec<_>>>()?;
        if !report.is_null() {
            put("report", report, report_json(&run.report())?)?;
        }
        for (place, array) in arrays.into_iter().enumerate() {
            outputs.add(place).write(Box::into_raw(Box::new(TilerunArray::new(array))));
        }
        Ok(())
    })
}

/// The report that `tilerun_model_run` would give, without any floating-point work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_model_estimate(
    model: Option<&TilerunModel>,
    inputs: *const *const TilerunArray,
    input_count: usize,
    out: *mut *mut c_char,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe {
        make(out, || {
            let model = &required("model", model)?.model;
            report_json(&model.estimate(&named(model, inputs, input_count)?)?.report)
        })
    }
}

/// Pairs the caller's arrays with the names of the model's inputs.
unsafe fn named(model: &Model, arrays: *const *const TilerunArray, count: usize) -> Result<Vec<(&str, &Array)>> {
    let names: Vec<_> = model.inputs().iter().map(|port| port.name.as_str()).collect();
    let optional = model.optional_inputs();
    if count < names.len() || count > names.len() + optional.len() {
        let more = if optional.is_empty() { String::new() } else { format!(" and {} optional ones", optional.len()) };
        let needed = names.len();
        let names = names.join(", ");
        return Err(refused(format_args!("the model has {needed} inputs ({names}){more}, not {count}")));
    }
    // SAFETY: the caller's promise.
    let mut arrays = unsafe { slice("inputs", arrays, count) }?.iter().map(|&array| unsafe { array.as_ref() });
    let mut named = Vec::with_capacity(count);
    for name in names {
        named.push((name, required(name, arrays.next().flatten())?.array()));
    }
    named.extend(optional.iter().zip(arrays).filter_map(|(port, array)| Some((port.name.as_str(), array?.array()))));
    Ok(named)
}

/// Frees a model.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_model_free(model: Option<Box<TilerunModel>>) {
    free(model);
}
