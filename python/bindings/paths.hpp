// For an argument that is either a file's path or the data itself.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>

#include <filesystem>
#include <optional>

#include <tenslet/error.hpp>

namespace tenslet::python {

/// Nothing unless it is a str or an os.PathLike. Throws ArgumentError if no file could have it.
inline std::optional<std::filesystem::path> path_in(nanobind::handle given) {
  if (!nanobind::isinstance<nanobind::str>(given) && !nanobind::hasattr(given, "__fspath__")) {
    return std::nullopt;
  }
  std::filesystem::path path;
  if (nanobind::try_cast(given, path)) return path;
  throw ArgumentError("a path cannot hold a zero byte or a lone surrogate");
}

}  // namespace tenslet::python
