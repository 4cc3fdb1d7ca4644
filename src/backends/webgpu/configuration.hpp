#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tenslet::webgpu {

struct Configuration {
  /// Where wgpu-native is looked for, in order. TENSLET_WGPU names the one place: a file, or its
  /// folder. Otherwise: beside Tenslet's library, where the build found it, and on the loader's
  /// path.
  std::vector<std::string> libraries;
  /// TENSLET_WEBGPU_BASELINE=1 holds devices to the standard's default limits, with no features.
  bool is_baseline = false;
  /// TENSLET_WEBGPU_DUMP names a folder that receives the text of every shader.
  std::filesystem::path dump_folder;

  static Configuration from_environment();
};

}  // namespace tenslet::webgpu
