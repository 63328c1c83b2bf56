//! The native module of the tilerun Python package.
