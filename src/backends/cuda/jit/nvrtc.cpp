#include "backends/cuda/jit/nvrtc.hpp"

#include <algorithm>
#include <filesystem>
#include <memory>

#include "backends/cuda/driver/driver.hpp"
#include "base/check.hpp"
#include "runtime/process.hpp"

namespace tenslet::cuda {

Nvrtc Nvrtc::find(std::span<const std::string> places, int driver_version, int architecture) {
  std::string first_absence;
  std::vector<std::string> objections;
  for (const std::string& place : places) {
    std::string absence;
    const std::optional<Library> library = Library::open(place, absence);
    if (first_absence.empty()) first_absence = absence;
    if (!library) continue;
    try {
      Nvrtc nvrtc(*library);
      nvrtc.require_fit(driver_version, architecture);
      nvrtc.load_builtins();
      return nvrtc;
    } catch (const DeviceError& error) {
      if (std::ranges::count(objections, error.what()) == 0) objections.emplace_back(error.what());
    }
  }
  std::string message = objections.empty() ? fmt::format("NVRTC not found ({}); ", first_absence)
                                           : "no usable NVRTC: ";
  for (const std::string& objection : objections) message += objection + "; ";
  fail<DeviceError>(
      "{}install the toolkit or NVIDIA's nvidia-cuda-nvrtc wheel for CUDA {}, or name a "
      "libnvrtc.so in TENSLET_NVRTC",
      message, driver_version / 1000);
}

Nvrtc::Nvrtc(const Library& library)
    : library_(library),
      explain_(library.find<decltype(nvrtcGetErrorString)>("nvrtcGetErrorString")),
      create_program_(library.find<decltype(nvrtcCreateProgram)>("nvrtcCreateProgram")),
      destroy_program_(library.find<decltype(nvrtcDestroyProgram)>("nvrtcDestroyProgram")),
      compile_program_(library.find<decltype(nvrtcCompileProgram)>("nvrtcCompileProgram")),
      get_log_size_(library.find<decltype(nvrtcGetProgramLogSize)>("nvrtcGetProgramLogSize")),
      get_log_(library.find<decltype(nvrtcGetProgramLog)>("nvrtcGetProgramLog")),
      get_cubin_size_(library.find<decltype(nvrtcGetCUBINSize)>("nvrtcGetCUBINSize")),
      get_cubin_(library.find<decltype(nvrtcGetCUBIN)>("nvrtcGetCUBIN")) {
  int major = 0;
  int minor = 0;
  check(library.find<decltype(nvrtcVersion)>("nvrtcVersion")(&major, &minor));
  version_ = major * 1000 + minor * 10;
}

void Nvrtc::require_fit(int driver_version, int architecture) const {
  const std::string self = fmt::format("{} is NVRTC {}", library_.path(), version_name(version_));
  require<DeviceError>(version_ >= oldest_version, "{}, older than {}", self,
                       version_name(oldest_version));
  // A driver loads the cubins of any compiler up to the last of its own major version.
  require<DeviceError>(version_ / 1000 <= driver_version / 1000,
                       "{}, too new for a driver that supports CUDA {}", self,
                       version_name(driver_version));

  int count = 0;
  check(library_.find<decltype(nvrtcGetNumSupportedArchs)>("nvrtcGetNumSupportedArchs")(&count));
  std::vector<int> known(count);
  check(library_.find<decltype(nvrtcGetSupportedArchs)>("nvrtcGetSupportedArchs")(known.data()));
  require<DeviceError>(std::ranges::count(known, architecture) > 0,
                       "{}, which cannot compile for sm_{}", self, architecture);
}

/// NVRTC opens its other half by name alone, which fails where its folder is not on the loader's
/// path, as in a wheel. A library that is loaded already answers to its name from anywhere.
void Nvrtc::load_builtins() const {
  const std::string name = "libnvrtc-builtins.so." + version_name(version_);
  const std::string beside = std::filesystem::path(library_.path()).replace_filename(name);
  std::string reason;
  require<DeviceError>(Library::open(beside, reason) || Library::open(name, reason),
                       "{} needs {} beside it", library_.path(), name);
}

std::string Nvrtc::identity() const {
  // NVRTC does not tell its patch level, for which the size of its library stands in.
  std::error_code ignored;
  return fmt::format("NVRTC {}, {} bytes", version_name(version_),
                     std::filesystem::file_size(library_.path(), ignored));
}

void Nvrtc::check(nvrtcResult result) const {
  if (result != NVRTC_SUCCESS) fail<DeviceError>("NVRTC failed: {}", explain_(result));
}

Compilation Nvrtc::compile(const std::string& name, const std::string& source,
                           std::span<const Header> headers,
                           std::span<const std::string> options) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : headers) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());

  const runtime::DriverCall call;
  nvrtcProgram program = nullptr;
  check(create_program_(&program, source.c_str(), (name + ".cu").c_str(),
                        static_cast<int>(headers.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(destroy_program_)> owner(&program, destroy_program_);
  const nvrtcResult result =
      compile_program_(program, static_cast<int>(arguments.size()), arguments.data());

  const auto fetch = [&](auto get_size, auto get_bytes) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program, bytes.data()));
    return bytes;
  };
  std::string log = fetch(get_log_size_, get_log_);
  std::erase(log, '\0');
  if (result != NVRTC_SUCCESS) {
    fail<DeviceError>("NVRTC cannot compile {}: {}\n{}", name, explain_(result), log);
  }
  return {.cubin = fetch(get_cubin_size_, get_cubin_), .log = std::move(log)};
}

}  // namespace tenslet::cuda
