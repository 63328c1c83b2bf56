// A modelled device. Any number of programs can attach to one.
#pragma once

#include "Target.hpp"
#include <vector>

namespace poplar {

class Device {
  Target target;
  unsigned id = 0;

public:
  Device() = default;
  Device(const Target &modelled, unsigned number) : target(modelled), id(number) {}
  static Device createCPUDevice(unsigned ipus = 1) { return {Target::createCPUTarget(false, ipus), 0}; }

  bool attach() const { return true; }
  void detach() const {}
  bool supportsRemoteBuffers() const { return true; }

  unsigned getId() const { return id; }
  const Target &getTarget() const { return target; }
  Device createVirtualDevice(unsigned tilesPerIPU) const {
    return {target.createVirtualTarget(target.getNumIPUs(), tilesPerIPU), id};
  }
};

} // namespace poplar
