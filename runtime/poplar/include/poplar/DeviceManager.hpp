// Offers modelled devices of 1 to 16 chips: Mk2s, or the preset in TILERUN_TARGET.
#pragma once

#include "Device.hpp"
#include "OptionFlags.hpp"
#include <cstdlib>
#include <vector>

namespace poplar {

class DeviceManager {
  std::vector<Device> devices;

public:
  DeviceManager() {
    constexpr unsigned MOST_IPUS = 16;
    const char *name = std::getenv("TILERUN_TARGET");
    TrTarget fields = tilerun::preset(name != nullptr && *name != '\0' ? name : "mk2");
    for (fields.ipus = 1; fields.ipus <= MOST_IPUS; ++fields.ipus) {
      for (unsigned first = 0; first + fields.ipus <= MOST_IPUS; first += fields.ipus) {
        devices.emplace_back(Target(fields, TargetType::IPU), devices.size());
      }
    }
  }
  static DeviceManager createDeviceManager() { return {}; }

  std::vector<Device> getDevices(const OptionFlags & = {}) const { return devices; }

  std::vector<Device> getDevices(TargetType type, unsigned ipus, const OptionFlags & = {}) const {
    std::vector<Device> found;
    for (const Device &device : devices) {
      if (type == TargetType::IPU && device.getTarget().getNumIPUs() == ipus) {
        found.push_back(device);
      }
    }
    return found;
  }

  Device getDevice(unsigned id, const OptionFlags & = {}) const {
    tilerun::require(id < devices.size(), "there is no device with that id");
    return devices[id];
  }
};

} // namespace poplar
