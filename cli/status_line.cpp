#include "status_line.hpp"

#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

namespace tenslet::cli {

StatusLine::StatusLine() : is_terminal_(::isatty(STDERR_FILENO) != 0) {}

void StatusLine::show(std::string_view text) {
  const std::string line(text);
  std::fputs((is_terminal_ ? "\r" + line + "\x1b[K" : line + "\n").c_str(), stderr);
  is_open_ = is_terminal_;
}

void StatusLine::keep() {
  if (std::exchange(is_open_, false)) std::fputc('\n', stderr);
}

void StatusLine::erase() {
  if (std::exchange(is_open_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace tenslet::cli
