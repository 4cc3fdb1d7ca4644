#include "backends/webgpu/configuration.hpp"

#include <dlfcn.h>

#include "base/environment.hpp"

namespace tenslet::webgpu {
namespace {

namespace fs = std::filesystem;

constexpr const char* library_name = "libwgpu_native.so";

std::vector<std::string> library_places() {
  if (const fs::path chosen = variable("TENSLET_WGPU"); !chosen.empty()) {
    std::error_code ignored;
    return {fs::is_directory(chosen, ignored) ? chosen / library_name : chosen};
  }
  std::vector<std::string> places;
  if (Dl_info own{}; dladdr(library_name, &own) != 0) {
    places.push_back(fs::path(own.dli_fname).replace_filename(library_name));
  }
  places.insert(places.end(), {TENSLET_WGPU_LIBRARY, library_name});
  return places;
}

}  // namespace

Configuration Configuration::from_environment() {
  return {.libraries = library_places(),
          .is_baseline = switch_variable("TENSLET_WEBGPU_BASELINE", false),
          .dump_folder = variable("TENSLET_WEBGPU_DUMP")};
}

}  // namespace tenslet::webgpu
