#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "files.hpp"

namespace tenslet::cli {

/// Bytes that must wait for the end of a job. Past a few, they wait in a temporary file.
class Spool {
 public:
  void append(std::string_view bytes);
  /// Gives them all, a piece at a time.
  void drain(const std::function<void(std::string_view)>& take);

 private:
  void spill();

  std::string buffer_;
  File file_;
};

}  // namespace tenslet::cli
