#include "progress_bar.hpp"

#include <fmt/core.h>

#include "terminal.hpp"

namespace tenslet::cli {
namespace {

constexpr std::chrono::milliseconds redraw_interval(100);

std::string bar_of(std::string_view label, std::int64_t bytes, std::int64_t total) {
  constexpr int cells = 20;
  const double share = total > 0 ? static_cast<double>(bytes) / static_cast<double>(total) : 1;
  return fmt::format("{:<33} [{:<{}}] {:3.0f}% of {}", label,
                     std::string(static_cast<std::size_t>(share * cells), '#'), cells, share * 100,
                     format_bytes(total));
}

}  // namespace

void ProgressBar::update(const hub::Progress& progress) {
  const auto& [file, bytes, total] = progress;
  if (!line_.is_terminal()) {
    if (bytes == 0) note(fmt::format("downloading {} ({})", printable(file), format_bytes(total)));
    return;
  }
  const auto now = std::chrono::steady_clock::now();
  if (bytes > 0 && bytes < total && now - last_drawn_ < redraw_interval) return;
  last_drawn_ = now;

  line_.show(bar_of(printable(file, 30), bytes, total));
  if (bytes == total) end_line();
}

void LoadingBar::update(std::int64_t bytes, std::int64_t total) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::milliseconds patience(line_.is_terminal() ? 300 : 5000);
  if (!next_due_) next_due_ = now + patience;
  if (now < *next_due_) return;
  next_due_ = now + (line_.is_terminal() ? redraw_interval : patience);
  line_.show(bar_of("loading the weights", bytes, total));
}

}  // namespace tenslet::cli
