#include "backends/cuda/driver/driver.hpp"

#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

std::string explain(const Library& library, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  library.find<decltype(cuGetErrorName)>("cuGetErrorName")(result, &name);
  library.find<decltype(cuGetErrorString)>("cuGetErrorString")(result, &meaning);
  if (name == nullptr || meaning == nullptr) return fmt::format("error {}", int{result});
  return fmt::format("{} ({})", meaning, name);
}

Library open_driver(const std::string& name) {
  std::string reason;
  const std::optional<Library> library = Library::open(name, reason);
  if (!library) fail<DeviceError>("no NVIDIA driver is installed ({})", reason);
  return *library;
}

/// Runs before the table is bound, because an old driver lacks some of its functions.
int checked_version(const Library& library) {
  int version = 0;
  const CUresult result =
      library.find<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version);
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    fail<DeviceError>("no NVIDIA driver was found, only the toolkit's stub {}", library.path());
  }
  if (result != CUDA_SUCCESS) {
    fail<DeviceError>("the NVIDIA driver does not answer: {}", explain(library, result));
  }
  require<DeviceError>(version >= oldest_version,
                       "the NVIDIA driver is too old: it supports CUDA {}, and Tenslet needs {} "
                       "(driver 535) or later",
                       version_name(version), version_name(oldest_version));
  return version;
}

}  // namespace

std::string version_name(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

Driver::Driver(const std::string& library)
    : library_(open_driver(library)), version_(checked_version(library_)) {
  const CUresult result = library_.find<decltype(cuInit)>("cuInit")(0);
  require<DeviceError>(result != CUDA_ERROR_NO_DEVICE,
                       "the NVIDIA driver finds no card (CUDA_VISIBLE_DEVICES can hide them)");
  if (result != CUDA_SUCCESS) {
    fail<DeviceError>("the NVIDIA driver cannot start: {}", explain(library_, result));
  }
}

void Driver::raise(CUresult result, const char* subject) const {
  const std::string message =
      fmt::format("CUDA: {} failed: {}", subject, explain(library_, result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemoryError(message);
  throw DeviceError(message);
}

}  // namespace tenslet::cuda
