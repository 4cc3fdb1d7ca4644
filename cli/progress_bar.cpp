#include "progress_bar.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "terminal.hpp"

namespace tenslet::cli {

ProgressBar::ProgressBar() : is_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressBar::update(const hub::Progress& progress) {
  const auto& [file, bytes, total] = progress;
  if (!is_terminal_) {
    if (bytes == 0) note(fmt::format("downloading {} ({})", printable(file), format_bytes(total)));
    return;
  }
  constexpr std::chrono::milliseconds interval(100);
  const auto now = std::chrono::steady_clock::now();
  if (bytes > 0 && bytes < total && now - last_drawn_ < interval) return;
  last_drawn_ = now;

  // The line fits in 80 columns: one that wrapped could not be drawn over.
  constexpr int cells = 20;
  const double share = total > 0 ? static_cast<double>(bytes) / static_cast<double>(total) : 1;
  const std::string line = fmt::format("\r{:<33} [{:<{}}] {:3.0f}% of {}", printable(file, 30),
                                       std::string(static_cast<std::size_t>(share * cells), '#'),
                                       cells, share * 100, format_bytes(total));
  std::fputs(line.c_str(), stderr);
  line_is_open_ = true;
  if (bytes == total) end_line();
}

void ProgressBar::end_line() {
  if (std::exchange(line_is_open_, false)) std::fputc('\n', stderr);
}

}  // namespace tenslet::cli
