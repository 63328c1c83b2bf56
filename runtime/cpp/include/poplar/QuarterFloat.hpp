// 8-bit floats are declared but not defined. A file that mentions them compiles, and its other vertices run.
#pragma once

#include "../ipudef.h"

using quarter_metadata_type = unsigned char;
using MetadataType = quarter_metadata_type;

struct quarter_metadata {
  enum Format { f152, f143 };
  Format fmt;
  signed char scale;
};

class quarter {
  unsigned char bits;

public:
  quarter() = default;
  quarter(float value);
  operator float() const;
};

namespace poplar {

using ::MetadataType;
using ::quarter;
using ::quarter_metadata;

quarter_metadata unpackMetadata(const MetadataType *metadata);
half toHalf(quarter value, quarter_metadata metadata);
float toFloat(quarter value, quarter_metadata metadata);
quarter toQuarter(half value, quarter_metadata metadata, bool nan_on_overflow = true);
quarter toQuarter(float value, quarter_metadata metadata, bool nan_on_overflow = true);

} // namespace poplar
