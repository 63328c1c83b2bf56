//! Turns an ONNX model into steps of a tilerun program.
