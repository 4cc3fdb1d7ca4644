// A ResNet small enough to generate in every test.
#pragma once

#include <tenslet/models/resnet.hpp>

#include "io/scratch.hpp"

namespace tenslet::testing {

inline constexpr std::int64_t tiny_side = 16;

/// Makes the CPU the default device, and writes a whole folder. Returns its model, in eval mode.
inline models::ResNet write_tiny_resnet(const Scratch& folder) {
  set_default_device("cpu");
  manual_seed(0);
  models::ResNet model({.stem_width = 8,
                        .widths = {16, 24},
                        .depths = {2, 1},
                        .labels = {"cat", "caf\u00e9 \"sign\"", "\x1b[31mred"}});
  // This moves the running statistics.
  model(randn({2, 3, tiny_side, tiny_side}));
  model.eval();
  model.save(folder.path());
  folder.write("preprocessor_config.json", R"({"size": 16, "crop_pct": 0.875})");
  return model;
}

}  // namespace tenslet::testing
