// A device whose figures the program chooses.
#pragma once

#include "Device.hpp"
#include <string>

namespace poplar {

struct IPUModel {
  enum class RelativeSyncDelayType { AUTO, NO_DELAY };

  std::string IPUVersion;
  unsigned numIPUs = 1;
  unsigned tilesPerIPU;
  unsigned numWorkerContexts;
  unsigned memoryBytesPerTile;
  double tileClockFrequency;
  unsigned exchangeBytesPerCycle;
  // These three tune Graphcore's own model, and mean nothing to tilerun's.
  bool compileIPUCode = true;
  unsigned minIPUSyncDelay = 0;
  RelativeSyncDelayType relativeSyncDelay = RelativeSyncDelayType::AUTO;

  explicit IPUModel(const char *version = "ipu2") : IPUModel(version, tilerun::preset_of_architecture(version)) {}

  Device createDevice(bool = false, unsigned id = 0) const {
    TrTarget fields = tilerun::preset_of_architecture(IPUVersion);
    fields.ipus = numIPUs;
    fields.tiles = tilesPerIPU;
    fields.workers = numWorkerContexts;
    fields.tile_bytes = memoryBytesPerTile;
    fields.clock_hz = static_cast<uint64_t>(tileClockFrequency);
    fields.exchange_bytes_per_cycle = exchangeBytesPerCycle;
    return {Target(fields, TargetType::IPU_MODEL), id};
  }

private:
  IPUModel(const char *version, const TrTarget &fields)
      : IPUVersion(version), tilesPerIPU(fields.tiles), numWorkerContexts(fields.workers),
        memoryBytesPerTile(fields.tile_bytes), tileClockFrequency(static_cast<double>(fields.clock_hz)),
        exchangeBytesPerCycle(fields.exchange_bytes_per_cycle) {}
};

} // namespace poplar
