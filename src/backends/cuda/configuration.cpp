#include "backends/cuda/configuration.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "backends/cuda/bundle/bundle.hpp"
#include "base/environment.hpp"

namespace tenslet::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::array nvrtc_names{"libnvrtc.so.13", "libnvrtc.so.12"};

void add_compilers_in(const fs::path& folder, std::vector<std::string>& compilers) {
  for (const char* name : nvrtc_names) {
    const std::string path = folder / name;
    if (std::ranges::find(compilers, path) == compilers.end()) compilers.push_back(path);
  }
}

std::vector<std::string> compiler_places() {
  std::vector<std::string> compilers;
  if (const std::string chosen = variable("TENSLET_NVRTC"); !chosen.empty()) {
    std::error_code ignored;
    if (!fs::is_directory(chosen, ignored)) return {chosen};
    add_compilers_in(chosen, compilers);
    return compilers;
  }
  compilers.assign(nvrtc_names.begin(), nvrtc_names.end());
  const std::array<fs::path, 3> roots{variable("CUDA_HOME"), "/usr/local/cuda", TENSLET_CUDA_ROOT};
  for (const fs::path& root : roots) {
    if (root.empty()) continue;
    add_compilers_in(root / "lib64", compilers);
    add_compilers_in(root / "lib", compilers);
  }
  return compilers;
}

fs::path cache_place() {
  if (const fs::path chosen = variable("TENSLET_CACHE_DIR"); !chosen.empty())
    return chosen / "cuda";
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "tenslet/cuda";
  }
  const fs::path home = variable("HOME");
  return home.empty() ? fs::path() : home / ".cache/tenslet/cuda";
}

}  // namespace

Configuration Configuration::from_environment() {
  const std::string bundle = variable("TENSLET_CUDA_BUNDLE");
  const std::string record_folder = variable("TENSLET_CUDA_RECORD");
  std::istringstream architectures(variable("TENSLET_CUDA_RECORD_FOR"));
  return {.compilers = compiler_places(),
          .cache_folder = cache_place(),
          .dump_folder = variable("TENSLET_CUDA_DUMP"),
          .checked = switch_variable("TENSLET_CUDA_CHECKED", false),
          .overlap = switch_variable("TENSLET_CUDA_OVERLAP", true),
          .choice = std::max(0, std::atoi(variable("TENSLET_CUDA_CHOICE").c_str())),
          .bundle = bundle.empty() || !record_folder.empty()
                        ? nullptr
                        : std::make_shared<const Bundle>(bundle),
          .record_folder = record_folder,
          .record_architectures = {std::istream_iterator<int>(architectures), {}}};
}

}  // namespace tenslet::cuda
