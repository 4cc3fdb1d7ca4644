#pragma once

#include <chrono>

#include <tenslet/hub.hpp>

namespace tenslet::cli {

/// Shows downloads on standard error: a bar on a terminal, and a line for each file elsewhere.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { end_line(); }

  void update(const hub::Progress& progress);
  /// Leaves the cursor at the start of a line, even after a download that failed.
  void end_line();

 private:
  bool is_terminal_;
  bool line_is_open_ = false;
  std::chrono::steady_clock::time_point last_drawn_;
};

}  // namespace tenslet::cli
