// A bundle's file. Numbers are 32 bits, little-endian, and a text is its length and its bytes.
//
//     "Tenslet kernels" and a line feed    number: the format's version, which is 1
//     text: the library's identity    number: NVRTC's version, as 13000 for 13.0    number: kernels
//     for each kernel:  number: architecture, as 90    text: SHA-256 of its source    text: cubin
//     the SHA-256 of all the above, as 64 hexadecimal digits
#pragma once

#include <map>
#include <string>
#include <utility>

namespace tenslet::cuda {

/// Tells this library's kernels from those of any other release, or of changed sources.
const std::string& library_identity();

struct BundleContents {
  /// The architecture, and the SHA-256 of the source.
  using Key = std::pair<int, std::string>;

  std::string library = library_identity();
  /// The newest that built any of it, as CUDA counts.
  int compiler_version = 0;
  std::map<Key, std::string> cubins{};
};

std::string encode_bundle(const BundleContents& contents);

/// Throws FileError unless the file is whole, and of this format and this library.
BundleContents read_bundle(const std::string& path);

}  // namespace tenslet::cuda
