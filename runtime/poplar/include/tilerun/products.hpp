// The options that dense and sparse products share.
#pragma once

#include "ops.hpp"

namespace tilerun {

// PopLibs' other options only steer its own planner.
inline std::string product_options(const poplar::Type &type, const poplar::OptionFlags &options,
                                   const char *usual_partials) {
  const std::string partials = options.valueOr("partialsType", usual_partials);
  if (partials != "half" && partials != "float") {
    throw poplar::invalid_option("partialsType must be half or float, not " + partials);
  }
  std::istringstream text(options.valueOr("availableMemoryProportion", "0.6"));
  text.imbue(std::locale::classic());
  double share = 0;
  if (!(text >> share)) {
    throw poplar::invalid_option("availableMemoryProportion must be a number, not " + text.str());
  }
  return R"("partials":")" + (type == poplar::HALF ? partials : "float") + R"(","available_memory":)" +
         json_number(share);
}

// Plans are made when the graph is compiled, so there is nothing to keep.
struct PlanningCache {};

} // namespace tilerun
