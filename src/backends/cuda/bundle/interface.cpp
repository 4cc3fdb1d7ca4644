// The functions of runtime/bundles.hpp.
#include "backends/cuda/bundle/interface.hpp"

#include <mutex>

#include "backends/cuda/bundle/cards.hpp"
#include "backends/cuda/bundle/recorder.hpp"
#include "backends/cuda/jit/compiler.hpp"
#include "base/check.hpp"
#include "runtime/bundles.hpp"

namespace tenslet::cuda {
namespace {

struct Choice {
  std::mutex mutex;
  std::shared_ptr<const Bundle> bundle;
  bool is_final = false;
};

/// Never destroyed, since a static object may be the first to look for devices.
Choice& choice() {
  static auto* const only = new Choice;
  return *only;
}

}  // namespace

std::shared_ptr<const Bundle> settle_bundle() {
  const std::lock_guard lock(choice().mutex);
  choice().is_final = true;
  return choice().bundle;
}

}  // namespace tenslet::cuda

namespace tenslet::runtime {

void use_bundle(const std::filesystem::path& path) {
  cuda::Choice& choice = cuda::choice();
  const std::lock_guard lock(choice.mutex);
  require<UnsupportedError>(!choice.is_final,
                            "use_kernel_bundle: CUDA's devices have been looked for already; call "
                            "it before anything else, or set TENSLET_CUDA_BUNDLE");
  if (!cuda::Configuration::from_environment().record_folder.empty()) return;
  auto bundle = std::make_shared<const cuda::Bundle>(path.string());
  bundle->contents();
  choice.bundle = std::move(bundle);
}

std::map<std::string, std::string> recording_variables(
    const std::filesystem::path& folder, const std::vector<std::string>& architectures) {
  require(!architectures.empty(), "a kernel bundle needs at least one architecture");
  require(!folder.empty(), "recording_environment: expected a folder, but got an empty path");
  std::string list;
  for (const std::string& name : architectures) {
    list += fmt::format("{}{}", list.empty() ? "" : " ", cuda::parse_architecture(name));
  }
  return {{"TENSLET_CUDA_RECORD", std::filesystem::absolute(folder).string()},
          {"TENSLET_CUDA_RECORD_FOR", list}};
}

EncodedBundle build_bundle(const std::filesystem::path& folder, const std::function<void()>& poll) {
  const cuda::BundleContents contents =
      cuda::compile_recording(folder, cuda::Configuration::from_environment(), poll);
  EncodedBundle bundle{.bytes = cuda::encode_bundle(contents)};
  for (const auto& [key, cubin] : contents.cubins) {
    ++bundle.kernels[cuda::architecture_name(key.first)];
  }
  return bundle;
}

}  // namespace tenslet::runtime
