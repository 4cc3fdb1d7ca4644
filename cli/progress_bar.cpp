#include "progress_bar.hpp"

#include <fmt/core.h>

#include "terminal.hpp"

namespace tenslet::cli {

void ProgressBar::update(const hub::Progress& progress) {
  const auto& [file, bytes, total] = progress;
  if (!line_.is_terminal()) {
    if (bytes == 0) note(fmt::format("downloading {} ({})", printable(file), format_bytes(total)));
    return;
  }
  constexpr std::chrono::milliseconds interval(100);
  const auto now = std::chrono::steady_clock::now();
  if (bytes > 0 && bytes < total && now - last_drawn_ < interval) return;
  last_drawn_ = now;

  constexpr int cells = 20;
  const double share = total > 0 ? static_cast<double>(bytes) / static_cast<double>(total) : 1;
  line_.show(fmt::format("{:<33} [{:<{}}] {:3.0f}% of {}", printable(file, 30),
                         std::string(static_cast<std::size_t>(share * cells), '#'), cells,
                         share * 100, format_bytes(total)));
  if (bytes == total) end_line();
}

}  // namespace tenslet::cli
