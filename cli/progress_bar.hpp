#pragma once

#include <chrono>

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

}  // namespace tenslet::cli
