// The files of kernels/, which are built into the library as text.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace tenslet::cuda {

struct Header {
  const char* name;
  const char* text;
};

/// Defined in a file that the build generates.
std::span<const Header> embedded_headers();

/// Those of `headers` that `source` includes, directly or not. A kernel is compiled against these
/// alone, so that they are all that its place in the cache can depend on.
std::vector<Header> included_headers(std::string_view source, std::span<const Header> headers);

}  // namespace tenslet::cuda
