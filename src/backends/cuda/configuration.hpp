// All that the environment may change about the back end.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.hpp"

namespace tenslet::cuda {

class Bundle;

struct Configuration {
  /// The driver's library, by name or by path.
  std::string driver = "libcuda.so.1";
  /// Where NVRTC may be, best first: names for the loader to search for, or paths.
  std::vector<std::string> compilers;
  /// Where compiled kernels are kept. If empty, they are not.
  std::string cache_folder;
  /// If not empty, every kernel is built afresh and leaves its source, cubin and log here.
  std::string dump_folder;
  /// Whether kernels carry line numbers, and trap rather than wait for ever.
  bool checked = false;
  /// Whether a kernel may start while its predecessor ends, on cards that can.
  bool overlap = true;
  /// Which runner-up among a problem's tiles to take, so that small tests can reach every tile.
  /// Zero, or a rank past the last, takes the one that is expected to be fastest.
  int choice = 0;
  /// If not null, all kernels come from it, and NVRTC is not looked for.
  std::shared_ptr<const Bundle> bundle{};
  /// If not empty, sources are left here for a bundle of those architectures, and none is used.
  std::string record_folder{};
  std::vector<int> record_architectures{};

  /// Reads TENSLET_NVRTC, TENSLET_CACHE_DIR, TENSLET_CUDA_DUMP, TENSLET_CUDA_CHECKED,
  /// TENSLET_CUDA_OVERLAP, TENSLET_CUDA_CHOICE, TENSLET_CUDA_BUNDLE, TENSLET_CUDA_RECORD,
  /// TENSLET_CUDA_RECORD_FOR and the usual variables that name CUDA's and the user's folders.
  static Configuration from_environment();
};

/// As `discover()`, which takes its configuration from the environment.
runtime::Discovery discover(const Configuration& configuration);

}  // namespace tenslet::cuda
