#include "backends/cuda/jit/compiler.hpp"

#include <filesystem>
#include <fstream>

#include <tenslet/sha256.hpp>

#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

std::vector<std::string> options_for(int nvrtc_version, int architecture, bool checked) {
  std::vector<std::string> options{"-arch=" + architecture_name(architecture), "-std=c++20",
                                   "-default-device", "--ptxas-options=-v"};
  // Leaves out the declarations of textures and of the device runtime, which take time to parse.
  if (nvrtc_version >= 12040) options.emplace_back("-minimal");
  // NVRTC's own cache would hold a second copy of each kernel, and give it back without a log.
  if (nvrtc_version >= 12090) options.emplace_back("-no-cache");
  if (checked) options.insert(options.end(), {"-DTENSLET_CHECKED", "-lineinfo"});
  return options;
}

}  // namespace

std::string architecture_name(int architecture) {
  return fmt::format("sm_{}{}", architecture, architecture == 90 ? "a" : "");
}

Compiler::Compiler(const Nvrtc& nvrtc, int architecture, const Configuration& configuration,
                   std::span<const Header> headers)
    : nvrtc_(nvrtc),
      identity_(nvrtc.identity()),
      options_(options_for(nvrtc.version(), architecture, configuration.checked)),
      headers_(headers),
      cache_(configuration.cache_folder),
      dump_folder_(configuration.dump_folder) {}

Binary Compiler::build(const std::string& name, const std::string& source) const {
  const std::vector<Header> included = included_headers(source, headers_);
  const std::string key = key_of(source, included);
  const std::string stem = fmt::format("{}-{}", name, key.substr(0, 8));
  if (dump_folder_.empty()) {
    if (auto cubin = cache_.load(key)) return {.cubin = std::move(*cubin), .cached = true};
  }

  dump(stem + ".cu", source);
  Compilation result = nvrtc_.compile(name, source, included, options_);
  dump(stem + ".cubin", result.cubin);
  dump(stem + ".log", result.log);
  cache_.store(key, result.cubin);
  return {.cubin = std::move(result.cubin), .log = std::move(result.log)};
}

std::string Compiler::key_of(const std::string& source, std::span<const Header> included) const {
  std::string all;
  const auto add = [&](std::string_view part) { all.append(part).push_back('\0'); };
  add(identity_);
  for (const std::string& option : options_) add(option);
  add(source);
  for (const Header& header : included) {
    add(header.name);
    add(header.text);
  }
  return sha256(all);
}

void Compiler::dump(const std::string& file_name, std::string_view bytes) const {
  if (dump_folder_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(dump_folder_, ignored);
  const std::string path = std::filesystem::path(dump_folder_) / file_name;
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  require<FileError>(file.good(), "TENSLET_CUDA_DUMP: cannot write {}", path);
}

}  // namespace tenslet::cuda
