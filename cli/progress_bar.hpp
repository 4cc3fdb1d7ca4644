#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include <tenslet/hub.hpp>

#include "status_line.hpp"

namespace tenslet::cli {

/// Shows downloads on standard error: a bar on a terminal, and a line for each file elsewhere.
class ProgressBar {
 public:
  void update(const hub::Progress& progress);
  /// Leaves the cursor at the start of a line, even after a download that failed.
  void end_line() { line_.keep(); }

 private:
  StatusLine line_;
  std::chrono::steady_clock::time_point last_drawn_;
};

/// Shows the loading of weights on standard error, once it has lasted a while: a bar on a terminal,
/// which is erased at the end, and a line every few seconds elsewhere.
class LoadingBar {
 public:
  ~LoadingBar() { line_.erase(); }

  void update(std::int64_t bytes, std::int64_t total);

 private:
  StatusLine line_;
  std::optional<std::chrono::steady_clock::time_point> next_due_;
};

}  // namespace tenslet::cli
