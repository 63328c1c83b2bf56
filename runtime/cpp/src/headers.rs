//! The headers that codelets are compiled with, which the program carries within it.

macro_rules! headers {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../include/", $name)))),*] };
}

/// Each one's path and text.
pub const HEADERS: &[(&str, &str)] = headers![
    "assert.h",
    "ipu_builtins.h",
    "ipu_intrinsics",
    "ipu_memory_intrinsics",
    "ipu_vector_math",
    "ipudef.h",
    "poplar/Alignment.hpp",
    "poplar/AvailableVTypes.h",
    "poplar/FieldTypes.hpp",
    "poplar/HalfFloat.hpp",
    "poplar/IeeeHalf.hpp",
    "poplar/InOutTypes.hpp",
    "poplar/Loops.hpp",
    "poplar/QuarterFloat.hpp",
    "poplar/StackSizeDefs.hpp",
    "poplar/TileConstants.hpp",
    "poplar/VectorListTypes.hpp",
    "poplar/VectorTypes.hpp",
    "poplar/Vertex.hpp",
    "print.h",
    "tilerun/checks.hpp",
    "tilerun/entry.hpp",
    "tilerun/lanes.hpp",
    "tilerun/maths.hpp",
    "tilerun/prelude.hpp",
    "tilerun/runtime.hpp",
    "tilerun/vectors.h",
];

#[cfg(test)]
mod tests {
    #[test]
    fn every_header_is_carried() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("include");
        let entries = ["", "poplar", "tilerun"].into_iter().flat_map(|folder| root.join(folder).read_dir().unwrap());
        assert_eq!(entries.filter(|entry| entry.as_ref().unwrap().path().is_file()).count(), super::HEADERS.len());
    }
}
