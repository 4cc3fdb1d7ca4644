#include <tenslet/bundle.hpp>

#include "io/file.hpp"
#include "runtime/bundles.hpp"

namespace tenslet {

void use_kernel_bundle(const std::filesystem::path& path) { runtime::use_bundle(path); }

std::map<std::string, std::string> recording_environment(
    const std::filesystem::path& folder, const std::vector<std::string>& architectures) {
  return runtime::recording_variables(folder, architectures);
}

std::map<std::string, std::int64_t> save_kernel_bundle(const std::filesystem::path& folder,
                                                       const std::filesystem::path& path,
                                                       const std::function<void()>& poll) {
  // Opened first, so that a path that cannot be written costs no compiling.
  io::ReplacementFile file(path);
  const runtime::EncodedBundle bundle = runtime::build_bundle(folder, poll);
  file.write(std::as_bytes(std::span(bundle.bytes)));
  file.commit();
  return bundle.kernels;
}

}  // namespace tenslet
