// NumPy's .npy files. Every failure is a FileError that starts with the file's name.
#pragma once

#include <filesystem>
#include <string>

#include <tenslet/tensor.hpp>

namespace tenslet::cli {

/// Little-endian numbers or bools, in either order of axes. It never reads a pickle.
Tensor read_npy(const std::filesystem::path& path, Device device);

/// The bytes of a file. NumPy has no bfloat16 or FP8, so those become float32.
std::string npy_bytes(const Tensor& tensor);

}  // namespace tenslet::cli
