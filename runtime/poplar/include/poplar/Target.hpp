// The machine that a graph is for.
#pragma once

#include "Type.hpp"
#include <string>

namespace poplar {

enum class TargetType { IPU, IPU_MODEL, CPU };

inline std::string toString(TargetType type) {
  return type == TargetType::IPU ? "IPU" : type == TargetType::CPU ? "CPU" : "IPU_MODEL";
}

} // namespace poplar

namespace tilerun {

inline TrTarget preset(const char *name) {
  TrTarget target{};
  checked(tr_preset(name, &target));
  return target;
}

// That of an architecture or a system, such as `ipu2` or `IPU-POD16`.
inline TrTarget preset_of_architecture(const std::string &name) {
  if (name == "ipu1") {
    return preset("mk1");
  }
  if (name == "ipu21" || name == "C600") {
    return preset("c600");
  }
  if (name == "ipu2" || name == "M2000" || name.compare(0, 7, "IPU-POD") == 0) {
    return preset("mk2");
  }
  unsupported("the architecture " + name);
}

} // namespace tilerun

namespace poplar {

class Target {
  TrTarget model = tilerun::preset("mk2");
  TargetType type = TargetType::IPU;

public:
  Target() = default;
  Target(const TrTarget &fields, TargetType kind) : model(fields), type(kind) {}

  // One tile, with memory for anything.
  static Target createCPUTarget(bool = false, unsigned ipus = 1) {
    Target target = createIPUTarget(ipus, 1, "ipu2");
    target.model.tile_bytes = uint64_t{1} << 40U;
    target.type = TargetType::CPU;
    return target;
  }
  static Target createIPUTarget(unsigned ipus, const std::string &system) {
    Target target(tilerun::preset_of_architecture(system), TargetType::IPU);
    target.model.ipus = ipus;
    return target;
  }
  static Target createIPUTarget(unsigned ipus, unsigned tilesPerIPU, const std::string &system) {
    return createIPUTarget(ipus, system).createVirtualTarget(ipus, tilesPerIPU);
  }

  Target createVirtualTarget(unsigned ipus, unsigned tilesPerIPU) const {
    tilerun::require(ipus >= 1 && ipus <= model.ipus && tilesPerIPU >= 1 && tilesPerIPU <= model.tiles,
                     "a virtual target needs some of its target's chips and tiles");
    Target part = *this;
    part.model.ipus = ipus;
    part.model.tiles = tilesPerIPU;
    return part;
  }

  const TrTarget &fields() const { return model; }
  TargetType getTargetType() const { return type; }
  std::string getTargetArchString() const {
    const std::string name = static_cast<const char *>(model.preset);
    return name == "mk1" ? "ipu1" : name == "c600" ? "ipu21" : "ipu2";
  }
  unsigned getNumIPUs() const { return model.ipus; }
  unsigned getTilesPerIPU() const { return model.tiles; }
  unsigned getNumTiles() const { return model.ipus * model.tiles; }
  unsigned getNumWorkerContexts() const { return model.workers; }
  unsigned getBytesPerTile() const { return model.tile_bytes > UINT32_MAX ? UINT32_MAX : model.tile_bytes; }
  uint64_t getMemoryBytes() const { return getNumTiles() * model.tile_bytes; }
  double getTileClockFrequency() const { return static_cast<double>(model.clock_hz); }
  unsigned getExchangeBytesPerCycle() const { return model.exchange_bytes_per_cycle; }

  unsigned getDataPathWidth() const { return 64; }
  unsigned getAtomicStoreGranularity() const { return 4; }
  std::size_t getTypeSize(const Type &element) const { return element.size(); }
  unsigned getVectorWidth(const Type &element) const { return getDataPathWidth() / 8 / element.size(); }
  unsigned getFloatVectorWidth() const { return getVectorWidth(FLOAT); }
  unsigned getHalfVectorWidth() const { return getVectorWidth(HALF); }
};

inline void copyFloatToDeviceHalf(const Target &, const float *from, void *to, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    tilerun::store(static_cast<char *>(to) + index * HALF.size(), tr_float_to_half(from[index]));
  }
}

inline void copyDeviceHalfToFloat(const Target &, const void *from, float *to, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    to[index] = tr_half_to_float(tilerun::load<uint16_t>(static_cast<const char *>(from) + index * HALF.size()));
  }
}

} // namespace poplar
