// What tenslet/bundle.hpp asks of the CUDA back end, which defines these in every build.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace tenslet::runtime {

struct EncodedBundle {
  std::string bytes;
  /// By architecture.
  std::map<std::string, std::int64_t> kernels{};
};

void use_bundle(const std::filesystem::path& path);
std::map<std::string, std::string> recording_variables(
    const std::filesystem::path& folder, const std::vector<std::string>& architectures);
EncodedBundle build_bundle(const std::filesystem::path& folder, const std::function<void()>& poll);

}  // namespace tenslet::runtime
