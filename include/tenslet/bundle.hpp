// Kernel bundles: the compiled CUDA kernels of a job in one file, so that it runs without NVRTC.
// `tenslet bundle` makes one, and docs/deployment.md has the whole of it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <tenslet/export.hpp>

namespace tenslet {

/// Takes every CUDA kernel from this file from now on, as TENSLET_CUDA_BUNDLE does. NVRTC is then
/// never loaded, and an operation whose kernel is not there throws UnsupportedError. It does
/// nothing in a job that is being recorded.
///
/// Throws FileError if the file is damaged or of another version, and UnsupportedError once CUDA's
/// devices have been looked for: call it before anything else.
TENSLET_API void use_kernel_bundle(const std::filesystem::path& path);

/// The environment under which programs leave their kernels' sources in `folder`, as planned for
/// each of the architectures: "sm_80", or "80". Throws ArgumentError for one that is unknown.
TENSLET_API std::map<std::string, std::string> recording_environment(
    const std::filesystem::path& folder, const std::vector<std::string>& architectures);

/// Compiles what was left in `folder`, on all cores, and replaces `path` with the bundle. It needs
/// NVRTC, but no card. Returns the number of kernels by architecture. The calling thread calls
/// `poll` between kernels, which may throw to stop the work and leave `path` as it was.
///
/// Throws FileError if nothing was recorded, or if another version of Tenslet recorded it.
TENSLET_API std::map<std::string, std::int64_t> save_kernel_bundle(
    const std::filesystem::path& folder, const std::filesystem::path& path,
    const std::function<void()>& poll = {});

}  // namespace tenslet
